#pragma once

#include <cmath>

#include "core/base/portable.h"

namespace kvlens {

constexpr float kLog2OfE = 1.44269504F;

KVLENS_PORTABLE float quick_exp2(float value) {
#ifdef __CUDA_ARCH__
  float result = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
#else
  return std::exp2(value);
#endif
}

/// The online softmax of one query over some tokens, whose base-2 scores are s[i]. A token's weight
/// is p[i] = 2^(s[i] − row_max). The caller keeps o = Σ p[i] v[i], and scales it by the factors
/// that the methods return; the attention output is o / sum_exp.
struct alignas(16) SoftmaxState {
  /// Near max s[i], which keeps p[i] in range. With no tokens it is finite, so that two empty
  /// states merge without computing ∞ − ∞.
  float row_max = -0x1p100F;
  float sum_exp = 0;     ///< Σ p[i]
  float sum_offset = 0;  ///< Σ p[i] b[i], for values that are stored as step · level + b[i]

  /// Moves to a `row_max` that is no smaller. Returns rescale = 2^(old − new), for o.
  KVLENS_PORTABLE float rescale_to(float new_max) {
    const float rescale = quick_exp2(row_max - new_max);
    row_max = new_max;
    sum_exp *= rescale;
    sum_offset *= rescale;
    return rescale;
  }

  /// Takes in other tokens, whose `row_max` is no larger. Returns the factor for their o.
  KVLENS_PORTABLE float merge(SoftmaxState other) {
    const float rescale = other.rescale_to(row_max);
    sum_exp += other.sum_exp;
    sum_offset += other.sum_offset;
    return rescale;
  }

  /// 1 / sum_exp, or 0 with no tokens.
  KVLENS_PORTABLE float normalizer() const { return sum_exp == 0 ? 0 : 1 / sum_exp; }
};

}  // namespace kvlens
