#pragma once

#include <span>
#include <vector>

namespace kvlens {

/// Finds the levels of least squared error for numbers from 0 to `levels` − 1.
class KMeans {
 public:
  explicit KMeans(int levels);

  /// Numbers outside the range count as lying at its ends, and NaN not at all.
  void add(std::span<const float> numbers);
  /// Ascending.
  std::vector<float> centroids() const;

 private:
  int levels_;
  std::vector<double> counts_;  // by fine bin
  std::vector<double> sums_;
};

}  // namespace kvlens
