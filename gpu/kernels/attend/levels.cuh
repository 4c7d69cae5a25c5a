#pragma once

// From a stream of codes to pairs of 16-bit levels, as tensor cores take them. A dot product does
// not mind the order of its terms, so each kind leaves its codes in whatever order is cheapest:
// `code_at(i)` is the code that comes i-th among eight.

#include "core/runtime/codec/format/quantizer_kinds.h"
#include "gpu/kernels/block.cuh"

namespace kvlens::gpu {

constexpr uint32_t kBothHalves = 0x10001U;
constexpr uint32_t kNegativeZeros = 0x8000U * kBothHalves;

/// 1024 in float16, whose low ten bits then hold a whole number.
constexpr uint32_t kWholeHalves = 0x6400U * kBothHalves;

/// A pair of a whole number from 1 to 2047, times 2^exponent.
KVLENS_PORTABLE constexpr uint32_t float16_pair(uint32_t number, int exponent = 0) {
  for (; number < 1024; number *= 2) --exponent;
  return (static_cast<uint32_t>(exponent + 25) << 10 | (number - 1024)) * kBothHalves;
}

/// What most kinds have in common.
template <Code Kind, int Bits>
struct LevelsOf {
  static constexpr Code kCode = Kind;
  static constexpr int kBits = Bits;
  static constexpr int kTableEntries = 0;
  /// A level is what `expand` gives, times the gain, plus the midpoint.
  static constexpr float kGain = 1;
  static constexpr float kMidpoint = 0;

  KVLENS_PORTABLE static constexpr int code_at(int i) { return i; }
};

/// In either 16-bit type.
struct Unquantized : LevelsOf<Code::none, 16> {
  template <int Count>
  __device__ __forceinline__ static void expand(const uint32_t* words, const uint8_t* /*table*/,
                                                uint32_t* pairs) {
    unrolled<Count / 2>([&](int i) { pairs[i] = words[i]; });
  }
};

/// Moved down by one bit, an E4M3 number is a float16 of 1/256 its size, subnormals included.
struct E4m3 : LevelsOf<Code::fp8_e4m3, 8> {
  static constexpr float kGain = 256;

  KVLENS_PORTABLE static constexpr int code_at(int i) { return i / 4 * 4 + i % 2 * 2 + i / 2 % 2; }

  template <int Count>
  __device__ __forceinline__ static void expand(const uint32_t* words, const uint8_t* /*table*/,
                                                uint32_t* pairs) {
    unrolled<Count / 2>([&](int i) {
      const uint32_t upper_bytes = i % 2 == 0 ? words[i / 2] << 8 : words[i / 2];
      const uint32_t moved = i % 2 == 0 ? words[i / 2] << 7 : words[i / 2] >> 1;
      pairs[i] = masked_or(moved, 0x3F80U * kBothHalves, upper_bytes & kNegativeZeros);
    });
  }
};

/// With its sign at the top and the rest below the exponent's third bit, an E2M1 number is a
/// float16 of 2^-14 its size. The gain undoes the 1/256 of NVFP4's scales.
struct E2m1 : LevelsOf<Code::fp4_e2m1, 4> {
  static constexpr float kGain = 256;

  KVLENS_PORTABLE static constexpr int code_at(int i) { return i / 2 + i % 2 * 4; }

  template <int Count>
  __device__ __forceinline__ static void expand(const uint32_t* words, const uint8_t* /*table*/,
                                                uint32_t* pairs) {
    unrolled<Count / 2>([&](int i) {
      const uint32_t upper_nibbles = words[i / 4] << (12 - i % 4 * 4);
      const uint32_t tiny =
          masked_or(upper_nibbles >> 3, 0x0E00U * kBothHalves, upper_nibbles & kNegativeZeros);
      pairs[i] = fma_half2(tiny, float16_pair(1, 14), kNegativeZeros);
    });
  }
};

/// In two's complement.
struct SignedBytes : LevelsOf<Code::integer, 8> {
  template <int Count>
  __device__ __forceinline__ static void expand(const uint32_t* words, const uint8_t* /*table*/,
                                                uint32_t* pairs) {
    unrolled<Count / 2>([&](int i) {
      const uint32_t raised =
          __byte_perm(words[i / 2] ^ 0x80808080U, kWholeHalves, i % 2 == 0 ? 0x5150 : 0x5352);
      pairs[i] = fma_half2(raised, float16_pair(1), float16_pair(1024 + 128) | kNegativeZeros);
    });
  }
};

/// Unsigned and at most four bits wide. Centring them keeps the weights' rounding small.
template <int Bits>
struct SmallIntegers : LevelsOf<Code::integer, Bits> {
  static constexpr float kMidpoint = 1 << (Bits - 1);

  KVLENS_PORTABLE static constexpr int code_at(int i) { return i / 2 + i % 2 * 4; }

  template <int Count>
  __device__ __forceinline__ static void expand(const uint32_t* words, const uint8_t* /*table*/,
                                                uint32_t* pairs) {
    unrolled<Count / 2>([&](int i) {
      const int first = i / 4 * 8 * Bits;
      const uint32_t fours =
          Bits == 4 ? words[i / 4]
                    : __byte_perm(moved_bits(words, first, 4 * Bits, 0),
                                  moved_bits(words, first + 4 * Bits, 4 * Bits, 0), 0x5410);
      // An odd code stays where it is, and the product takes out its place value.
      const int place = i % 2 * Bits;
      const uint32_t raised = masked_or(fours >> (i % 4 / 2 * 2 * Bits),
                                        ((1U << Bits) - 1) * kBothHalves << place, kWholeHalves);
      pairs[i] = fma_half2(raised, float16_pair(1, -place),
                           float16_pair((1024 >> place) + (1 << (Bits - 1))) | kNegativeZeros);
    });
  }
};

/// Each lane has a copy of a table in its own bank of shared memory.
constexpr int kTableEntryBytes = 4 * kWarp;

__device__ __forceinline__ uint32_t look_up(const uint8_t* table, const uint32_t* words, int at,
                                            int width) {
  static_assert(kTableEntryBytes == 1 << 7);
  const uint32_t offset =
      masked_or(moved_bits(words, at, width, 7), ((1U << width) - 1) << 7, 4 * lane_index());
  return *reinterpret_cast<const uint32_t*>(table + offset);
}

/// Up to four bits, one look-up gives two levels.
template <int Bits>
struct Centroids : LevelsOf<Code::lloyd_max, Bits> {
  static constexpr bool kInPairs = Bits <= 4;
  static constexpr int kTableEntries = 1 << (kInPairs ? 2 * Bits : Bits);

  __device__ static uint32_t entry(const float* levels, int index) {
    return pack_half2<DType::float16>(levels[index % (1 << Bits)],
                                      kInPairs ? levels[index >> Bits] : 0);
  }

  template <int Count>
  __device__ __forceinline__ static void expand(const uint32_t* words, const uint8_t* table,
                                                uint32_t* pairs) {
    unrolled<Count / 2>([&](int i) {
      pairs[i] = kInPairs ? look_up(table, words, 2 * i * Bits, 2 * Bits)
                          : look_up(table, words, 2 * i * Bits, Bits) +
                                look_up(table, words, (2 * i + 1) * Bits, Bits) * 0x10000U;
    });
  }
};

}  // namespace kvlens::gpu
