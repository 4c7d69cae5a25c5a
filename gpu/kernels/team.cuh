#pragma once

#include "core/codec/stages/workspace.h"
#include "gpu/kernels/block.cuh"

namespace kvlens::gpu {

static_assert(stages::kPartialSums == kWarp);

/// A warp; see workspace.h. Smaller teams would not gain, as they would take turns at each wait.
struct Team {
  __device__ static int lane() { return lane_index(); }

  template <typename Body>
  __device__ void each(int count, Body body) const {
    __syncwarp(kWholeWarp);  // the others may still be reading what `body` overwrites
#pragma unroll 1
    for (int i = lane(); i < count; i += kWarp) body(i);
    __syncwarp(kWholeWarp);
  }

  template <typename Term, typename Combine>
  __device__ float reduce(int count, float start, Term term, Combine combine) const {
    float value = start;
#pragma unroll 1
    for (int i = lane(); i < count; i += kWarp) value = combine(value, term(i));
    for (int stride = kWarp / 2; stride > 0; stride /= 2) {
      value = combine(value, __shfl_xor_sync(kWholeWarp, value, stride));
    }
    return value;
  }

  template <typename Term>
  __device__ void accumulate(float* to, int count, int terms, Term term) const {
    each(count, [=](int i) {
      float sum = to[i];
#pragma unroll 8
      for (int j = 0; j < terms; ++j) sum += term(i, j);
      to[i] = sum;
    });
  }

  template <typename Body>
  __device__ void once(Body body) const {
    each(1, [&](int) { body(); });
  }
};

}  // namespace kvlens::gpu
