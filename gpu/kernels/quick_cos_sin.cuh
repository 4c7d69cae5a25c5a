#pragma once

#include <cuda_runtime.h>

#include "core/runtime/codec/transforms/apply_rope.h"

namespace kvlens::gpu {

/// The hardware is accurate only within one period, so whole ones are subtracted, with 2π in two
/// parts.
__device__ __forceinline__ CosSin quick_cos_sin(float angle) {
  const float periods = fmaf(angle, 0.159154943F, 0x1.8p23F) - 0x1.8p23F;
  const float rest = fmaf(periods, 1.74845553e-7F, fmaf(periods, -6.28318548F, angle));
  return {__cosf(rest), __sinf(rest)};
}

}  // namespace kvlens::gpu
