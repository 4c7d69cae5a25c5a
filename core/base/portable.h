#pragma once

// The few things that let one definition serve both the CPU and the CUDA kernels.

#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define KVLENS_PORTABLE __host__ __device__ inline
#else
#define KVLENS_PORTABLE inline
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
#else
KVLENS_PORTABLE float lesser(float a, float b) { return a < b ? a : b; }
KVLENS_PORTABLE float greater(float a, float b) { return a > b ? a : b; }
#endif

template <typename Integer>
KVLENS_PORTABLE constexpr Integer ceil_div(Integer count, Integer group) {
  return (count + group - 1) / group;
}

}  // namespace kvlens
