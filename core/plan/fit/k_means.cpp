#include "core/plan/fit/k_means.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kvlens {
namespace {

constexpr int kBinsPerLevel = 256;
constexpr int kSteps = 500;

std::vector<double> running_sums(const std::vector<double>& bins) {
  std::vector<double> sums(bins.size() + 1);
  std::partial_sum(bins.begin(), bins.end(), sums.begin() + 1);
  return sums;
}

}  // namespace

KMeans::KMeans(int levels)
    : levels_(levels), counts_((levels - 1) * kBinsPerLevel + 1), sums_(counts_.size()) {}

void KMeans::add(std::span<const float> numbers) {
  for (const float number : numbers) {
    if (std::isnan(number)) continue;
    const float inside = std::clamp(number, 0.0F, static_cast<float>(levels_ - 1));
    const auto bin = static_cast<size_t>(inside * kBinsPerLevel);
    ++counts_[bin];
    sums_[bin] += inside;
  }
}

std::vector<float> KMeans::centroids() const {
  const std::vector<double> counts = running_sums(counts_);
  const std::vector<double> sums = running_sums(sums_);
  std::vector<float> centroids(levels_);
  std::iota(centroids.begin(), centroids.end(), 0.0F);
  for (int step = 0; step < kSteps; ++step) {
    size_t begin = 0;
    for (int i = 0; i < levels_; ++i) {
      const size_t end = i + 1 < levels_
                             ? std::lround((centroids[i] + centroids[i + 1]) / 2 * kBinsPerLevel)
                             : counts_.size();
      if (const double count = counts[end] - counts[begin]; count > 0) {
        centroids[i] = static_cast<float>((sums[end] - sums[begin]) / count);
      }
      begin = end;
    }
  }
  std::ranges::sort(centroids);  // neighbours within one bin can cross
  return centroids;
}

}  // namespace kvlens
