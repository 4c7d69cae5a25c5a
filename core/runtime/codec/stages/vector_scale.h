#pragma once

// The scale rules that store one scale for each vector: `norm`, `min_max` and `abs_max`. The
// general path and the fused CPU kernels share these formulas.

#include "core/base/float_formats.h"
#include "core/runtime/codec/stages/staged_format.h"

namespace kvlens {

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

KVLENS_PORTABLE Scale exact_scale(const Part& part, const VectorStats& stats) {
  switch (part.scale) {
    case ScaleRule::norm: return {sqrtf(stats.sum_of_squares), 0};
    case ScaleRule::min_max:
      return {greater((stats.max - stats.min) / part.highest_level, 1e-8F), stats.min};
    case ScaleRule::abs_max:
      return {greater(greater(stats.max, -stats.min) / part.highest_level, 1e-6F), 0};
    default: return {};
  }
}

/// What values are divided by before rounding. Codes come from the scale before it is stored.
KVLENS_PORTABLE float divisor_of(ScaleRule rule, Scale exact) {
  return rule == ScaleRule::norm ? exact.step + 1e-8F : exact.step;
}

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

}  // namespace kvlens
