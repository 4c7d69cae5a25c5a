#include "core/base/shard.h"

#include <algorithm>
#include <numeric>

namespace kvlens {

std::vector<int64_t> Shard::items(std::span<const int64_t> lengths) const {
  std::vector<int64_t> order(lengths.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t item) { return lengths[item]; });
  std::vector<int64_t> loads(count);
  std::vector<int64_t> own;
  for (const int64_t item : order) {
    const auto lightest = std::ranges::min_element(loads);
    *lightest += lengths[item];
    if (lightest - loads.begin() == index) own.push_back(item);
  }
  std::ranges::sort(own);
  return own;
}

}  // namespace kvlens
