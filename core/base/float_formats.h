#pragma once

// Conversions between float and the small formats. All round to nearest, ties to even.

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

#include <cmath>

#include "core/base/portable.h"

namespace kvlens {

constexpr uint32_t kSignBit = 0x80000000U;
constexpr uint32_t kExponentBits = 0x7F800000U;
constexpr float kLargestE4m3 = 448.0F;
constexpr float kLargestE5m2 = 57344.0F;

KVLENS_PORTABLE float from_bfloat16(uint16_t bits) { return float_from_bits(uint32_t{bits} << 16); }

KVLENS_PORTABLE uint16_t to_bfloat16(float value) {
  const uint32_t bits = bits_of(value);
  const uint32_t rounded = (bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16;
  return static_cast<uint16_t>((bits & ~kSignBit) > kExponentBits ? 0x7FC0 : rounded);
}

/// For magnitudes below 2^22.
KVLENS_PORTABLE float round_to_integer(float value) { return (value + 0x1.8p23F) - 0x1.8p23F; }

/// Rounds a magnitude to `Mantissa` bits, with even steps below `smallest_normal`. Adding a large
/// power of two makes the float adder drop exactly the unwanted bits.
template <int Mantissa>
KVLENS_PORTABLE float round_magnitude(float magnitude, float smallest_normal) {
  const float binade =
      greater(float_from_bits(bits_of(magnitude) & kExponentBits), smallest_normal);
  const float shift = binade * static_cast<float>(1 << (23 - Mantissa));
  return (magnitude + shift) - shift;
}

KVLENS_PORTABLE float from_float16(uint16_t bits) {
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(bits));
#else
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t rest = (bits & 0x7FFFU) << 13;
  if ((bits & 0x7C00U) == 0x7C00U) return float_from_bits(sign | rest | kExponentBits);
  return float_from_bits(sign | rest) * 0x1p112F;
#endif
}

/// Magnitudes from 65520 up become infinite, as they do in the engines.
KVLENS_PORTABLE uint16_t to_float16(float value) {
#ifdef __CUDA_ARCH__
  // As a pair: given a lone half, ptxas 13.0 converts its value where its low byte is asked for.
  uint32_t pair = 0;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(0.0F), "f"(value));
  return static_cast<uint16_t>(pair);
#else
  if (std::isnan(value)) return 0x7E00;
  const float magnitude = round_magnitude<10>(lesser(fabsf(value), 65536.0F), 0x1p-14F);
  const uint32_t sign = (bits_of(value) & kSignBit) >> 16;
  return static_cast<uint16_t>(sign | (bits_of(magnitude * 0x1p-112F) >> 13));
#endif
}

/// The nearest FP8 E4M3 number. Saturates at 448, as the GPU's conversion does.
KVLENS_PORTABLE float round_to_e4m3(float value) {
  return copysignf(round_magnitude<3>(lesser(fabsf(value), kLargestE4m3), 0x1p-6F), value);
}

/// The code of a number that E4M3 holds exactly.
KVLENS_PORTABLE uint32_t e4m3_code(float level) {
  const uint32_t bits = bits_of(level * 0x1p-120F);
  return ((bits & kSignBit) >> 24) | ((bits >> 20) & 0x7FU);
}

KVLENS_PORTABLE float e4m3_level(uint32_t code) {
  return float_from_bits(((code & 0x80U) << 24) | ((code & 0x7FU) << 20)) * 0x1p120F;
}

/// The nearest FP8 E5M2 number. Saturates likewise.
KVLENS_PORTABLE float round_to_e5m2(float value) {
  return copysignf(round_magnitude<2>(lesser(fabsf(value), kLargestE5m2), 0x1p-14F), value);
}

// E5M2 is the upper byte of a float16.
KVLENS_PORTABLE uint32_t e5m2_code(float level) { return to_float16(level) >> 8U; }
KVLENS_PORTABLE float e5m2_level(uint32_t code) {
  return from_float16(static_cast<uint16_t>(code << 8));
}

}  // namespace kvlens
