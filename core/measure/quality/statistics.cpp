#include "core/measure/quality/statistics.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <random>
#include <vector>

namespace kvlens {
namespace {

constexpr size_t kLongestBlock = 32;
constexpr size_t kFewestBlocks = 16;
constexpr int kResamples = 2000;
constexpr size_t kEnoughDocuments = 8;

Interval resampled(std::span<const double> series, std::span<const int64_t> sizes) {
  std::vector<double> sums;
  for (const int64_t size : sizes) {
    sums.push_back(std::accumulate(series.begin(), series.begin() + size, 0.0));
    series = series.subspan(size);
  }
  std::mt19937_64 random;
  std::vector<double> means;
  for (int resample = 0; resample < kResamples; ++resample) {
    double sum = 0;
    int64_t count = 0;
    for (size_t i = 0; i < sizes.size(); ++i) {
      const size_t drawn = random() % sizes.size();
      sum += sums[drawn];
      count += sizes[drawn];
    }
    means.push_back(sum / static_cast<double>(count));
  }
  return {quantile(means, 0.025), quantile(means, 0.975)};
}

}  // namespace

double mean_of(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double quantile(std::span<const double> values, double share) {
  std::vector<double> sorted(values.begin(), values.end());
  std::ranges::sort(sorted);
  const double place = share * static_cast<double>(sorted.size() - 1);
  const double below = sorted[static_cast<size_t>(place)];
  const double above = sorted[static_cast<size_t>(std::ceil(place))];
  return std::isinf(above) ? above : std::lerp(below, above, place - std::floor(place));
}

Interval bootstrap_interval(std::span<const double> series) {
  const size_t length = std::clamp<size_t>(series.size() / kFewestBlocks, 1, kLongestBlock);
  std::vector<int64_t> sizes(series.size() / length, static_cast<int64_t>(length));
  if (series.size() % length > 0) sizes.push_back(static_cast<int64_t>(series.size() % length));
  return resampled(series, sizes);
}

Interval bootstrap_interval(std::span<const double> series, std::span<const int64_t> sizes) {
  if (sizes.size() < 2) return bootstrap_interval(series);
  const Interval of_documents = resampled(series, sizes);
  if (sizes.size() >= kEnoughDocuments) return of_documents;
  const Interval of_blocks = bootstrap_interval(series);
  return {std::min(of_documents.low, of_blocks.low), std::max(of_documents.high, of_blocks.high)};
}

double mcnemar_p(int64_t only_first, int64_t only_second) {
  const auto trials = static_cast<double>(only_first + only_second);
  double tail = 0;
  for (int64_t i = 0; i <= std::min(only_first, only_second); ++i) {
    const auto k = static_cast<double>(i);
    tail += std::exp(std::lgamma(trials + 1) - std::lgamma(k + 1) - std::lgamma(trials - k + 1) -
                     trials * std::numbers::ln2);
  }
  return std::min(2 * tail, 1.0);
}

PairedCounts paired_counts(const std::vector<bool>& first, const std::vector<bool>& second) {
  PairedCounts result;
  for (size_t i = 0; i < first.size(); ++i) {
    if (first[i] != second[i]) ++(first[i] ? result.only_first : result.only_second);
  }
  result.p = mcnemar_p(result.only_first, result.only_second);
  return result;
}

}  // namespace kvlens
