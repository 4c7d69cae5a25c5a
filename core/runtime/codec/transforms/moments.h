#pragma once

#include <vector>

#include "core/base/tensor.h"

namespace kvlens {

/// Σx and Σx² over tokens. Each index is head · dim + channel.
class Moments {
 public:
  Moments(int heads, int dim) : heads_(heads), sums_(size_t{1} * heads * dim), squares_(sums_) {}

  /// A tensor of queries has more heads, and each group of them counts as one.
  void add(const TensorView& tensor, int64_t first_token = 0);

  size_t size() const { return sums_.size(); }
  double mean(size_t i) const { return sums_[i] / count_; }
  /// E[x²], or the variance if `centred`.
  double energy(size_t i, bool centred) const;

 private:
  int heads_;
  std::vector<double> sums_;
  std::vector<double> squares_;
  double count_ = 0;
};

}  // namespace kvlens
