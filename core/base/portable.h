#pragma once

// The few things that let one definition serve both the CPU and the CUDA kernels.

#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define KVLENS_PORTABLE __host__ __device__ inline
#else
#define KVLENS_PORTABLE inline
#endif

/// Before a short loop, so that the arrays that it indexes can stay in registers.
#ifdef __CUDA_ARCH__
#define KVLENS_UNROLLED _Pragma("unroll")
#elif defined(__CUDACC__)
#define KVLENS_UNROLLED
#else
#define KVLENS_UNROLLED _Pragma("GCC unroll 16")
#endif

/// Before a loop that a GPU usually runs once, so that its code stays short.
#ifdef __CUDA_ARCH__
#define KVLENS_ROLLED _Pragma("unroll 1")
#else
#define KVLENS_ROLLED
#endif

namespace kvlens {

KVLENS_PORTABLE uint32_t bits_of(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

KVLENS_PORTABLE float float_from_bits(uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// These give `b` if `a` is NaN. On the host, fminf and fmaxf would be calls into the library.
#ifdef __CUDA_ARCH__
KVLENS_PORTABLE float lesser(float a, float b) { return fminf(a, b); }
KVLENS_PORTABLE float greater(float a, float b) { return fmaxf(a, b); }
KVLENS_PORTABLE float saturated(float a) { return __saturatef(a); }
#else
KVLENS_PORTABLE float lesser(float a, float b) { return a < b ? a : b; }
KVLENS_PORTABLE float greater(float a, float b) { return a > b ? a : b; }
/// Clamped to between 0 and 1.
KVLENS_PORTABLE float saturated(float a) { return lesser(greater(a, 0), 1); }
#endif

template <typename Integer>
KVLENS_PORTABLE constexpr Integer ceil_div(Integer count, Integer group) {
  return (count + group - 1) / group;
}

}  // namespace kvlens
