#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

namespace kvlens {

/// Equal bins from `low` to `high`. The outer bins take whatever lies beyond, so no value is lost.
struct Histogram {
  double low = 0;
  double high = 1;
  std::vector<int64_t> counts;

  double bin_width() const { return (high - low) / static_cast<double>(counts.size()); }
  double centre(size_t bin) const { return low + (static_cast<double>(bin) + 0.5) * bin_width(); }
  int64_t total() const { return std::accumulate(counts.begin(), counts.end(), int64_t{0}); }

  void add(double value) {
    const double bin =
        std::min((value - low) / bin_width(), static_cast<double>(counts.size() - 1));
    ++counts[bin > 0 ? static_cast<size_t>(bin) : 0];
  }
};

}  // namespace kvlens
