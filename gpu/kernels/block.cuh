#pragma once

#include <cuda_runtime.h>

#include <cmath>

#include "core/base/portable.h"

namespace kvlens::gpu {

constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = 0xFFFFFFFFU;

struct Plus {
  template <typename Number>
  __device__ Number operator()(Number a, Number b) const {
    return a + b;
  }
};
struct Larger {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};
struct Smaller {
  __device__ float operator()(float a, float b) const { return fminf(a, b); }
};

__device__ inline int thread_index() { return static_cast<int>(threadIdx.x); }

/// Combines across each run of `lanes` threads; all of them get the result.
template <typename Number, typename Combine>
__device__ Number reduce_lanes(Number value, int lanes, Combine combine) {
  for (int stride = 1; stride < lanes; stride *= 2) {
    value = combine(value, __shfl_xor_sync(kWholeWarp, value, stride));
  }
  return value;
}

/// Combines across the block in a fixed order, so results repeat; all threads get the result.
template <int Threads, typename Number, typename Combine>
__device__ Number reduce_block(Number value, Combine combine) {
  __shared__ Number warps[Threads / kWarp];
  value = reduce_lanes(value, kWarp, combine);
  __syncthreads();  // an earlier reduction may still be reading
  if (thread_index() % kWarp == 0) warps[thread_index() / kWarp] = value;
  __syncthreads();
  value = warps[0];
  for (int warp = 1; warp < Threads / kWarp; ++warp) value = combine(value, warps[warp]);
  return value;
}

struct Grid {
  int64_t x = 1;
  int64_t y = 1;
  int64_t z = 1;
  size_t shared_bytes = 0;
};

template <typename... Parameters, typename... Arguments>
cudaError_t launch(void (*kernel)(Parameters...), Grid grid, unsigned threads, cudaStream_t stream,
                   const Arguments&... arguments) {
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(grid.x), static_cast<unsigned>(grid.y),
                        static_cast<unsigned>(grid.z));
  config.blockDim = dim3(threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = stream;
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

}  // namespace kvlens::gpu
