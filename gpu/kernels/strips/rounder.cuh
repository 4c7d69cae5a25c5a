#pragma once

// One `Rounder` for each kind of code. They give what core/runtime/codec/stages/codes.h gives,
// without converting between floats and integers, which is slow.

#include "core/runtime/codec/stages/codes.h"
#include "gpu/kernels/strips/strip.cuh"

namespace kvlens::gpu {

constexpr int kMaxGridCells = 511;

/// Adding this leaves a small whole number in a float's low bits.
constexpr float kRoundingMagic = 0x1.8p23F;

class IntegerRounder {
 public:
  __device__ explicit IntegerRounder(const HeadFormat& at)
      : format_(at.format), part_(at.format.parts[0]) {}

  /// Values come with their zero point added, and with a half if halves go up.
  __device__ __forceinline__ void round(Strip& y) const {
    if (part_.scale != ScaleRule::min_max) {
      each_value(
          [&](int i) { y[i] = stages::clamped(y[i], part_.lowest_level, part_.highest_level); });
    }
    const auto floor = [](float value) {
      return __fadd_rd(value, kRoundingMagic) - kRoundingMagic;
    };
    if (format_.rule.rounding == Rounding::half_even) {
      each_value([&](int i) { y[i] = round_to_integer(y[i]); });
    } else if (format_.rule.rounding == Rounding::half_up) {
      each_value([&](int i) { y[i] = floor(y[i]); });
    } else {
      each_value([&](int i) { y[i] = copysignf(floor(fabsf(y[i]) + 0.5F), y[i]); });
    }
  }
  __device__ __forceinline__ void encode(Strip& y, StripCodes& codes) const {
    round(y);
    const float shift = kRoundingMagic + static_cast<float>(part_.bias);
    const int mask = (1 << part_.bits) - 1;
    each_value([&](int i) { codes[i] = static_cast<int32_t>(bits_of(y[i] + shift)) & mask; });
  }
  __device__ float level_of(int32_t code) const {
    return float_from_bits(code ^ (part_.sign_bit | bits_of(kRoundingMagic))) -
           (kRoundingMagic + static_cast<float>(part_.sign_bit + part_.bias));
  }

 private:
  const StagedFormat& format_;
  const Part& part_;
};

class FloatRounder {
 public:
  __device__ explicit FloatRounder(const HeadFormat& at)
      : format_(at.format), code_(at.format.parts[0].code) {
    const int mantissa = code_ == Code::fp8_e4m3 ? 3 : code_ == Code::fp8_e5m2 ? 2 : 1;
    smallest_normal_ = code_ == Code::fp8_e4m3 ? 0x1p-6F : code_ == Code::fp8_e5m2 ? 0x1p-14F : 1;
    dropped_bits_ = 23 - mantissa;
    sign_bit_ = 1 << (at.format.parts[0].bits - 1);
  }

  /// As `round_magnitude`. A factor just under one breaks ties toward zero, and nothing else.
  __device__ __forceinline__ void round(Strip& y) const {
    const float max_level = format_.parts[0].highest_level;
    if (format_.rule.integer_first)
      each_value(
          [&](int i) { y[i] = copysignf(round_to_integer(fminf(fabsf(y[i]), max_level)), y[i]); });
    const float nudge = to_even() ? 1 : 1 - 0x1p-24F;
    const auto lift = static_cast<float>(1 << dropped_bits_);
    each_value([&](int i) {
      const float magnitude = fminf(fabsf(y[i]), max_level);
      const float shift =
          fmaxf(float_from_bits(bits_of(magnitude) & kExponentBits), smallest_normal_) * lift;
      y[i] = copysignf(fmaf(magnitude, nudge, shift) - shift, y[i]);
    });
  }
  __device__ __forceinline__ void encode(Strip& y, StripCodes& codes) const {
    if (code_ == Code::fp4_e2m1) each_value([&](int i) { y[i] += 0.0F; });  // -0 is not negative
    round(y);
    const float zero = to_even() ? -0.0F : 0.0F;  // ggml writes no negative zero
    each_value([&](int i) {
      const uint32_t bits = bits_of((y[i] + zero) * (0x1p-126F / smallest_normal_));
      codes[i] = static_cast<int32_t>((bits >> dropped_bits_ & (sign_bit_ - 1)) |
                                      (bits >= kSignBit ? sign_bit_ : 0));
    });
  }
  __device__ float level_of(int32_t code) const {
    const float magnitude =
        float_from_bits((code & (sign_bit_ - 1)) << dropped_bits_) * (0x1p126F * smallest_normal_);
    return (code & sign_bit_) != 0 ? -magnitude : magnitude;
  }

 private:
  __device__ bool to_even() const { return format_.rule.rounding != Rounding::half_toward_zero; }

  const StagedFormat& format_;
  Code code_;
  float smallest_normal_;
  int dropped_bits_;
  uint32_t sign_bit_;
};

/// For a codebook. Up to 4 bits each table spans the banks once, so no look-up conflicts.
class TableRounder {
 public:
  /// Every thread of the block must construct one: together they fill the shared tables.
  __device__ explicit TableRounder(const HeadFormat& at) {
    const Part& part = at.format.parts[0];
    const int cells = part.grid_cells;
    const float* grid = at.tables + part.grid;
    for (int i = thread_index(); i <= cells; i += static_cast<int>(blockDim.x)) {
      tables()[i] = grid[i];
      tables()[kLevels + i] = grid[cells + i];
      tables()[kCodes + i] = float_from_bits(static_cast<uint32_t>(grid[2 * cells + 1 + i]));
      if (i < 1 << part.bits) tables()[kCentroids + i] = at.tables[part.levels + i];
    }
    __syncthreads();
    gain_ = part.grid_gain;
    last_cell_ = float_from_bits(cells - 1);
  }

  __device__ __forceinline__ void round(Strip& y) const {
    each_value([&](int i) { y[i] = entry(y[i])[kLevels]; });
  }
  __device__ __forceinline__ void encode(const Strip& y, StripCodes& codes) const {
    each_value([&](int i) { codes[i] = static_cast<int32_t>(bits_of(entry(y[i])[kCodes])); });
  }
  __device__ static float level_of(int32_t code) { return tables()[kCentroids + code]; }

 private:
  // The boundaries come first, so that one address serves all of a cell's entries.
  static constexpr int kLevels = kMaxGridCells + 1;
  static constexpr int kCodes = 2 * kLevels;
  static constexpr int kCentroids = 3 * kLevels;

  __device__ static float* tables() {
    __shared__ float shared[kCentroids + 256];
    return shared;
  }

  /// As `LookupGrid::cell_of`.
  __device__ __forceinline__ const float* entry(float scaled) const {
    const float* cell = tables() + bits_of(__saturatef(fmaf(scaled, gain_, 0.5F)) * last_cell_);
    return next_if_reached(cell, scaled, *cell);
  }

  float gain_;
  float last_cell_;  // a subnormal, so that a product with it is rounded straight to an integer
};

}  // namespace kvlens::gpu
