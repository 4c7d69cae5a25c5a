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
  struct Block {
    double sum = 0;
    double count = 0;
  };
  std::vector<Block> blocks;
  for (size_t i = 0; i < series.size(); ++i) {
    if (i % length == 0) blocks.emplace_back();
    blocks.back() = {blocks.back().sum + series[i], blocks.back().count + 1};
  }
  std::mt19937_64 random;
  std::vector<double> means;
  for (int resample = 0; resample < kResamples; ++resample) {
    Block total;
    for (size_t i = 0; i < blocks.size(); ++i) {
      const Block& drawn = blocks[random() % blocks.size()];
      total = {total.sum + drawn.sum, total.count + drawn.count};
    }
    means.push_back(total.sum / total.count);
  }
  return {quantile(means, 0.025), quantile(means, 0.975)};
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

}  // namespace kvlens
