#pragma once

// The bytes and the scale of a vector in the simple codecs. Both backends compile
// this file, so they cannot disagree about it. docs/codecs.md describes the layout.

#include <cstddef>

#include "core/base/float_formats.h"
#include "core/runtime/codec/codec.h"

namespace kvlens {

/// Codes are packed eight at a time, since eight codes of any width fill whole bytes.
constexpr int kCodesPerChunk = 8;

/// Half a step beyond E4M3's largest number.
constexpr float kClipsE4m3 = 464;

KVLENS_PORTABLE int code_bytes(int dim, int bits) { return ceil_div(dim * bits, 8); }

KVLENS_PORTABLE int scale_bytes(ScaleRule rule) {
  if (rule == ScaleRule::none) return 0;
  return rule == ScaleRule::norm ? 2 : 4;
}

/// A codec at one head size, as the plain numbers that kernels need.
struct VectorFormat {
  Code code;
  ScaleRule scale;
  int bits;
  int dim;
  int rotation_block;
  float rotation_gain;  ///< makes the Hadamard butterflies orthonormal
  float lowest_level;   ///< the range of an integer or float code
  float highest_level;
  bool norm_correction;
};

/// What a scale rule reads from a vector.
struct VectorStats {
  float sum_of_squares = 0;
  float min = 0;
  float max = 0;
};

KVLENS_PORTABLE bool reads_range(ScaleRule rule) {
  return rule == ScaleRule::min_max || rule == ScaleRule::abs_max;
}

/// A value is `level * step + offset`.
struct Scale {
  float step = 1;
  float offset = 0;
};

KVLENS_PORTABLE Scale exact_scale(const VectorFormat& format, const VectorStats& stats) {
  switch (format.scale) {
    case ScaleRule::norm: return {sqrtf(stats.sum_of_squares), 0};
    case ScaleRule::min_max:
      return {greater((stats.max - stats.min) / format.highest_level, 1e-8F), stats.min};
    case ScaleRule::abs_max:
      return {greater(greater(stats.max, -stats.min) / format.highest_level, 1e-6F), 0};
    default: return {};
  }
}

/// What values are divided by before rounding. Codes come from the scale before it is stored.
KVLENS_PORTABLE float divisor_of(ScaleRule rule, Scale exact) {
  return rule == ScaleRule::norm ? exact.step + 1e-8F : exact.step;
}

/// vLLM's per-token types multiply by the step's reciprocal, which breaks some ties otherwise.
KVLENS_PORTABLE bool multiplies(ScaleRule rule) { return rule == ScaleRule::abs_max; }

/// The scale as the little-endian word that follows the codes.
KVLENS_PORTABLE uint32_t pack_scale(ScaleRule rule, Scale scale) {
  if (rule == ScaleRule::abs_max) return bits_of(scale.step);
  return to_float16(scale.step) | uint32_t{to_float16(scale.offset)} << 16;
}

KVLENS_PORTABLE Scale unpack_scale(ScaleRule rule, uint32_t word) {
  if (rule == ScaleRule::none) return {};
  if (rule == ScaleRule::abs_max) return {float_from_bits(word), 0};
  return {from_float16(static_cast<uint16_t>(word)),
          from_float16(static_cast<uint16_t>(word >> 16))};
}

/// The step that gives the decoded vector its stored length.
KVLENS_PORTABLE float corrected_step(float norm, float sum_of_squared_levels) {
  return norm / sqrtf(sum_of_squared_levels + 1e-16F);
}

/// Writes exactly `count` bytes, so that the last code never reaches past its buffer.
template <typename Word>
KVLENS_PORTABLE void store_bytes(uint8_t* to, Word word, int count) {
  for (int i = 0; i < static_cast<int>(sizeof word); ++i) {
    if (i < count) to[i] = static_cast<uint8_t>(word >> (8 * i));
  }
}

template <typename Word>
KVLENS_PORTABLE Word load_bytes(const uint8_t* from, int count) {
  Word word = 0;
  for (int i = 0; i < static_cast<int>(sizeof word); ++i) {
    if (i < count) word |= Word{from[i]} << (8 * i);
  }
  return word;
}

/// How many bytes the chunk with this index has in a vector; zero or less beyond its end.
KVLENS_PORTABLE int chunk_bytes(const VectorFormat& format, int chunk) {
  const int left = code_bytes(format.dim, format.bits) - chunk * format.bits;
  return left < format.bits ? left : format.bits;
}

/// Packs eight codes into an encoded vector, least significant bit first.
KVLENS_PORTABLE void store_chunk(const VectorFormat& format, int chunk, const int32_t* codes,
                                 uint8_t* vector) {
  uint64_t word = 0;
  for (int i = 0; i < kCodesPerChunk; ++i) {
    word |= uint64_t{static_cast<uint32_t>(codes[i])} << (i * format.bits);
  }
  store_bytes(vector + ptrdiff_t{chunk} * format.bits, word, chunk_bytes(format, chunk));
}

KVLENS_PORTABLE void load_chunk(const VectorFormat& format, int chunk, const uint8_t* vector,
                                int32_t* codes) {
  const auto word =
      load_bytes<uint64_t>(vector + ptrdiff_t{chunk} * format.bits, chunk_bytes(format, chunk));
  for (int i = 0; i < kCodesPerChunk; ++i) {
    codes[i] = static_cast<int32_t>(word >> (i * format.bits)) & ((1 << format.bits) - 1);
  }
}

KVLENS_PORTABLE void store_scale(const VectorFormat& format, uint32_t packed, uint8_t* vector) {
  store_bytes(vector + code_bytes(format.dim, format.bits), packed, scale_bytes(format.scale));
}

KVLENS_PORTABLE uint32_t load_scale(const VectorFormat& format, const uint8_t* vector) {
  return load_bytes<uint32_t>(vector + code_bytes(format.dim, format.bits),
                              scale_bytes(format.scale));
}

}  // namespace kvlens
