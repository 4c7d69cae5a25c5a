#pragma once

#include <cmath>
#include <type_traits>
#include <utility>

#include "gpu/kernels/ptx.cuh"

namespace kvlens::gpu {

constexpr int kWarp = 32;
constexpr int kMaxThreads = 1024;
constexpr unsigned kFullMask = 0xFFFFFFFFU;

struct Plus {
  template <typename Number>
  __device__ Number operator()(Number a, Number b) const {
    return a + b;
  }
};
struct Max {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
  __device__ int operator()(int a, int b) const { return max(a, b); }
};
struct Min {
  __device__ float operator()(float a, float b) const { return fminf(a, b); }
};

__device__ inline int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ inline int lane_index() { return static_cast<int>(threadIdx.x % kWarp); }
/// Through a shuffle, so that the compiler knows that the lanes agree on it.
__device__ inline int warp_index() {
  return __shfl_sync(kFullMask, static_cast<int>(threadIdx.x / kWarp), 0);
}

/// The same value, in a register. The compiler would otherwise compute it anew at each use in a
/// loop, at several times the cost.
template <typename Value>
__device__ Value pinned(Value value) {
  return __shfl_sync(kFullMask, value, lane_index());
}

/// Calls `body(i)` for each i below `Count`. Arrays that i indexes can stay in registers.
template <int Count, typename Body>
__device__ __forceinline__ void unrolled(Body body) {
#pragma unroll
  for (int i = 0; i < Count; ++i) body(i);
}

/// Combines across each run of `lanes` threads; all of them get the result.
template <typename Number, typename Combine>
__device__ Number reduce_lanes(Number value, int lanes, Combine combine) {
#pragma unroll
  for (int stride = 1; stride < kWarp; stride *= 2) {
    if (stride >= lanes) break;
    value = combine(value, __shfl_xor_sync(kFullMask, value, stride));
  }
  return value;
}

/// Combines across a block of 2^n warps in a fixed order, so results repeat; all get the result.
template <typename Number, typename Combine>
__device__ Number reduce_block(Number value, Combine combine) {
  __shared__ Number warps[kMaxThreads / kWarp];
  value = reduce_lanes(value, kWarp, combine);
  __syncthreads();  // an earlier reduction may still be reading
  if (lane_index() == 0) warps[thread_index() / kWarp] = value;
  __syncthreads();
  const auto count = static_cast<int>(blockDim.x) / kWarp;
  return reduce_lanes(warps[lane_index() & (count - 1)], count, combine);
}

/// Half 0 or 1 of a pair of 16-bit floats.
template <DType Type>
__device__ float unpack_half2(uint32_t pair, int half) {
  if constexpr (Type == DType::bfloat16)
    return float_from_bits(half == 0 ? pair << 16 : pair & 0xFFFF0000U);
  return from_float16(static_cast<uint16_t>(pair >> (16 * half)));
}

/// Calls `use` with a 16-bit type as a compile-time constant.
template <typename Use>
__device__ __forceinline__ void with_half_type(DType type, Use use) {
  if (type == DType::bfloat16) return use(std::integral_constant<DType, DType::bfloat16>());
  use(std::integral_constant<DType, DType::float16>());
}

// The same as their namesakes, for a type that may be known only at run time.
__device__ __forceinline__ uint32_t pack_half2(DType type, float low, float high) {
  return type == DType::bfloat16 ? pack_half2<DType::bfloat16>(low, high)
                                 : pack_half2<DType::float16>(low, high);
}
__device__ __forceinline__ void mma_16x8x16(DType type, float (&sums)[4], const uint32_t (&a)[4],
                                            uint32_t b0, uint32_t b1) {
  with_half_type(type, [&](auto known) { mma_16x8x16<decltype(known)::value>(sums, a, b0, b1); });
}

/// As `TensorView::set`, but rounded by the hardware.
__device__ __forceinline__ void store_number(void* vector, DType type, uint32_t channel,
                                             float number) {
  if (type == DType::float32) {
    static_cast<float*>(vector)[channel] = number;
  } else {
    static_cast<uint16_t*>(vector)[channel] = static_cast<uint16_t>(pack_half2(type, number, 0));
  }
}

/// Calls `use` in a branch for each type, in which the compiler knows the type.
template <typename Use>
__device__ __forceinline__ void with_float_type(DType type, Use use) {
  if (type == DType::float32) return use(DType::float32);
  with_half_type(type, [&](auto half) { use(decltype(half)::value); });
}

/// `Count` words from memory that is aligned to `Alignment` bytes, in the widest loads that allows.
template <int Count, int Alignment = 16>
__device__ __forceinline__ void load_words(const void* from, uint32_t* words) {
  if constexpr (Count % 4 == 0 && Alignment % 16 == 0) {
    unrolled<Count / 4>([&](int i) {
      const uint4 quad = static_cast<const uint4*>(from)[i];
      words[4 * i] = quad.x, words[4 * i + 1] = quad.y;
      words[4 * i + 2] = quad.z, words[4 * i + 3] = quad.w;
    });
  } else if constexpr (Count % 2 == 0 && Alignment % 8 == 0) {
    unrolled<Count / 2>([&](int i) {
      const uint2 both = static_cast<const uint2*>(from)[i];
      words[2 * i] = both.x, words[2 * i + 1] = both.y;
    });
  } else {
    unrolled<Count>([&](int i) { words[i] = static_cast<const uint32_t*>(from)[i]; });
  }
}

/// The same from any `offset` into aligned memory. It also reads the rest of the words at both
/// ends.
template <int Count>
__device__ __forceinline__ void load_unaligned_words(const uint8_t* memory, int offset,
                                                     uint32_t* words) {
  uint32_t aligned[Count + 1];
  load_words<Count + 1, 4>(memory + (offset & ~3), aligned);
  unrolled<Count>(
      [&](int i) { words[i] = __funnelshift_r(aligned[i], aligned[i + 1], 8 * offset); });
}

/// A word whose bit `to` starts the `width` bits at `at` of a stream. Its other bits are anything.
__device__ __forceinline__ uint32_t moved_bits(const uint32_t* words, int at, int width, int to) {
  const int word = at / 32;
  const int shift = at % 32 - to;
  if (at % 32 + width > 32) return __funnelshift_r(words[word], words[word + 1], shift);
  return shift >= 0 ? words[word] >> shift : words[word] << -shift;
}

/// Whether every vector starts and ends on 16 bytes.
inline bool is_aligned(const TensorView& tensor) {
  const int64_t counts = tensor.head_stride | tensor.token_stride | tensor.extent.dim;
  return (reinterpret_cast<uintptr_t>(tensor.data) | counts * size_of(tensor.dtype)) % 16 == 0;
}

struct Grid {
  int64_t x = 1;
  int64_t y = 1;
  int64_t z = 1;
  size_t shared_bytes = 0;
  bool overlaps = false;  ///< may start before the last kernel ends; see `await_prior_grid`
};

template <typename... Parameters, typename... Arguments>
cudaError_t launch(void (*kernel)(Parameters...), Grid grid, unsigned threads, cudaStream_t stream,
                   const Arguments&... arguments) {
  if (grid.shared_bytes > 0) {  // more than 48 KiB must be asked for
    const cudaError_t status = cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel),
                                                    cudaFuncAttributeMaxDynamicSharedMemorySize,
                                                    static_cast<int>(grid.shared_bytes));
    if (status != cudaSuccess) return status;
  }
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(grid.x), static_cast<unsigned>(grid.y),
                        static_cast<unsigned>(grid.z));
  config.blockDim = dim3(threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = stream;
  cudaLaunchAttribute overlap{};
  if (cudaFuncAttributes built{};
      grid.overlaps &&
      cudaFuncGetAttributes(&built, reinterpret_cast<const void*>(kernel)) == cudaSuccess &&
      built.ptxVersion >= 90) {
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
    config.attrs = &overlap;
    config.numAttrs = 1;
  }
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

}  // namespace kvlens::gpu
