#pragma once

// Each scale rule's formula: what it makes of a group of values, and what its stored bytes mean.

#include "core/runtime/codec/stages/codes.h"
#include "core/runtime/codec/stages/vector_scale.h"
#include "core/runtime/codec/stages/workspace.h"

namespace kvlens::stages {

/// Encoding computes (x − minimum) / factor + zero, or multiplies if the rule does. Decoding
/// computes (level − zero) · factor + minimum.
struct Affine {
  float factor = 1;
  float minimum = 0;
  float zero = 0;
};

/// Codes come from the scale before it is rounded for storing.
struct ChosenScale {
  Affine exact;
  uint32_t stored = 0;
};

KVLENS_PORTABLE float reciprocal(float step) { return step != 0 ? 1 / step : 0; }

KVLENS_PORTABLE uint32_t two_halves(DType type, float step, float minimum = 0) {
  return to_16_bits(step, type) | uint32_t{to_16_bits(minimum, type)} << 16;
}

/// KIVI and quanto shift by the minimum itself, and KVTuner by a whole number of steps.
KVLENS_PORTABLE ChosenScale range_scale(const StagedFormat& format, float low, float high) {
  const Part& code = format.parts[0];
  const DType type = format.arithmetic;
  const bool rounds_shift = code.scale == ScaleRule::kvtuner;
  const float span = greater(narrowed(high - low, type), rounds_shift ? narrowed(1e-5F, type) : 0);
  const float step = narrowed(span / (code.highest_level - code.lowest_level), type);
  if (!rounds_shift) return {{step > 0 ? step : 1, low}, two_halves(type, step, low)};
  const float zero = narrowed(code.lowest_level - rintf(narrowed(low / step, type)), type);
  return {{step, 0, zero}, two_halves(type, step, zero)};
}

KVLENS_PORTABLE ChosenScale zero_point_scale(const Part& part, float low, float high) {
  low = lesser(low, 0);
  const float step = greater((greater(high, 0) - low) / part.highest_level, 1e-6F);
  const float zero = whole_level(clamped(-low / step, 0, part.highest_level), 0, Rounding::half_up);
  return {{1 / step, 0, zero}, (bits_of(step) & ~0xFU) | static_cast<uint32_t>(zero)};
}

/// 2^(byte − 127)
KVLENS_PORTABLE float power_of_two(uint32_t byte) {
  return float_from_bits(byte == 0 ? 0x00400000U : byte << 23);
}

/// Puts the binade of `largest` at E2M1's highest one. From 1.75 up, the MX rule takes the next.
KVLENS_PORTABLE ChosenScale exponent_scale(float largest, bool rounds_up) {
  const uint32_t exponent = (bits_of(largest) + (rounds_up ? 1U << 21 : 0)) >> 23;
  const uint32_t byte = exponent > 2 ? exponent - 2 : 0;
  return {{power_of_two(byte)}, byte};
}

/// The least power of two that is at least `step`, and is a normal float.
KVLENS_PORTABLE ChosenScale ceil_exponent_scale(float step) {
  const uint32_t byte = (bits_of(clamped(step, 0x1p-126F, 0x1p127F)) + 0x7FFFFFU) >> 23;
  return {{power_of_two(byte)}, byte};
}

/// 2^round(log₂ step), which is the least power of two above step / √2.
KVLENS_PORTABLE ChosenScale nearest_exponent_scale(float step) {
  return step > 0 ? ceil_exponent_scale(step * 0.70710678F) : ChosenScale();
}

KVLENS_PORTABLE float nvfp4_step(const HeadFormat& at, float inner) {
  return inner / (1 / at.of_head(at.format.step)[0]);
}

/// The E4M3 block scale that comes nearest to giving this step.
KVLENS_PORTABLE ChosenScale nvfp4_scale(const HeadFormat& at, ScaleRule rule, float step) {
  if (rule == ScaleRule::nvfp4_unit)
    return {{reciprocal(round_to_e4m3(step))}, e4m3_code(round_to_e4m3(step))};
  float inner = round_to_e4m3(1 / at.of_head(at.format.step)[0] * step);
  if (inner == 0) inner = 0.125F;  // E4M3's epsilon
  return {{nvfp4_step(at, inner)}, e4m3_code(inner)};
}

/// The rules that need only a group's extremes.
KVLENS_PORTABLE ChosenScale scale_of_range(const HeadFormat& at, const Part& part, float low,
                                           float high) {
  const float largest = greater(fabsf(high), fabsf(low));
  const float max_level = part.highest_level;
  const DType type = at.format.arithmetic;
  switch (part.scale) {
    case ScaleRule::range:
    case ScaleRule::kvarn_value:
    case ScaleRule::kvtuner: return range_scale(at.format, low, high);
    case ScaleRule::llm_compressor_abs_max: {
      const float step = narrowed(largest / ((max_level - part.lowest_level) / 2), type);
      return {{step > 0 ? step : 1}, two_halves(type, step)};
    }
    case ScaleRule::vllm_zero_point: return zero_point_scale(part, low, high);
    case ScaleRule::fastdeploy_abs_max: {
      const float factor = largest > 0 ? narrowed(max_level / largest, type) : 0;
      return {{factor}, two_halves(type, reciprocal(factor))};
    }
    case ScaleRule::ggml_abs_max:
      return {{reciprocal(largest / max_level)}, two_halves(type, largest / max_level)};
    case ScaleRule::ggml_min_max: {
      const float step = (high - low) / max_level;
      return {{reciprocal(step), low}, two_halves(type, step, low)};
    }
    case ScaleRule::ggml_exponent: return exponent_scale(largest, false);
    case ScaleRule::mx_exponent: return exponent_scale(largest, true);
    case ScaleRule::ceil_exponent: return ceil_exponent_scale(greater(largest, 1e-30F) / max_level);
    case ScaleRule::sglang_exponent:
      return ceil_exponent_scale(greater(largest / max_level, 1e-10F));
    case ScaleRule::deepseek_exponent: {
      const Affine exact = ceil_exponent_scale(greater(largest / max_level, 1e-4F)).exact;
      return {exact, bits_of(exact.factor)};
    }
    case ScaleRule::nearest_exponent: return nearest_exponent_scale(0.156F * largest);
    case ScaleRule::nvfp4:
    case ScaleRule::nvfp4_unit: return nvfp4_scale(at, part.scale, largest / max_level);
    case ScaleRule::e4m3_block: {
      const float step = round_to_e4m3(greater(largest / max_level, 0x1p-9F));
      return {{step}, e4m3_code(step)};
    }
    default: {
      const Scale scale = exact_scale(part, {0, low, high});
      return {{at.format.rule.multiplies ? 1 / scale.step : scale.step, scale.offset},
              pack_scale(part.scale, scale)};
    }
  }
}

KVLENS_PORTABLE ChosenScale signed_integer_scale(const Part& part, float extreme) {
  const auto zero = static_cast<float>(1 << (part.bits - 1));
  return {{reciprocal(extreme / -zero), 0, zero}, to_float16(extreme / -zero)};
}

/// The value of the largest magnitude meets the lowest level, whatever its sign. With a table of
/// levels, the stored step is then refitted, weighting each value by its square.
template <typename Team>
KVLENS_PORTABLE ChosenScale signed_max_scale(const Team& team, const Workspace& at,
                                             const Part& part, const float* x, int count) {
  const float extreme = x[argmax(team, count, [=](int i) { return fabsf(x[i]); })] + 0.0F;
  if (part.code == Code::integer) return signed_integer_scale(part, extreme);
  const float* levels = at.tables + part.levels;
  const float factor = reciprocal(extreme / levels[0]);
  float* level = at.spare;
  team.each(count, [=](int i) { level[i] = levels[nearest_level(levels, 4, x[i] * factor)]; });
  const float cross = sum(team, count, [=](int i) { return x[i] * x[i] * level[i] * x[i]; });
  const float squares = sum(team, count, [=](int i) { return x[i] * x[i] * level[i] * level[i]; });
  return {{factor}, to_float16(squares > 0 ? cross / squares : 0)};
}

KVLENS_PORTABLE Affine read_scale(const HeadFormat& at, const Part& part, uint32_t stored) {
  const auto half = [&](int shift) {
    return from_16_bits(static_cast<uint16_t>(stored >> shift), at.format.arithmetic);
  };
  switch (part.scale) {
    case ScaleRule::none: return {};
    case ScaleRule::norm:
    case ScaleRule::unbiased:
    case ScaleRule::best_fit: return {fabsf(half(0))};
    case ScaleRule::abs_max:
    case ScaleRule::deepseek_exponent: return {float_from_bits(stored)};
    case ScaleRule::vllm_zero_point:
      return {float_from_bits(stored & ~0xFU), 0, static_cast<float>(stored & 0xFU)};
    case ScaleRule::ggml_signed_max:
      return {half(0), 0,
              part.code == Code::integer ? static_cast<float>(1 << (part.bits - 1)) : 0};
    case ScaleRule::ggml_exponent:
    case ScaleRule::mx_exponent:
    case ScaleRule::ceil_exponent:
    case ScaleRule::sglang_exponent:
    case ScaleRule::nearest_exponent: return {power_of_two(stored)};
    case ScaleRule::nvfp4_unit:
    case ScaleRule::e4m3_block: return {e4m3_level(stored)};
    case ScaleRule::nvfp4: return {nvfp4_step(at, e4m3_level(stored))};
    case ScaleRule::kvtuner: return {half(0), 0, half(16)};
    default: return {half(0), half(16)};
  }
}

/// Takes the block's largest magnitude to 6, or to 4 if that lowers its squared error.
template <typename Team>
KVLENS_PORTABLE ChosenScale four_over_six_scale(const Team& team, const Workspace& at,
                                                const Part& part, const float* x, int count) {
  const auto error_of = [&](const ChosenScale& scale) {
    return sum(team, count,
               [x, factor = scale.exact.factor, multiplies = at.format.rule.multiplies,
                step = read_scale(at, part, scale.stored).factor](int i) {
                 const float scaled = multiplies ? x[i] * factor : x[i] / factor;
                 const float error =
                     e2m1_level(e2m1_code(scaled, Rounding::half_even)) * step - x[i];
                 return error * error;
               });
  };
  const float largest = maximum(team, count, [=](int i) { return fabsf(x[i]); });
  const ChosenScale six = nvfp4_scale(at, part.scale, largest / 6);
  const ChosenScale four = nvfp4_scale(at, part.scale, largest / 4);
  return error_of(four) < error_of(six) ? four : six;
}

/// Codes come from x / RMS(x). The stored step makes x · x̂ = ‖x‖², so that scores do not shrink.
template <typename Team>
KVLENS_PORTABLE ChosenScale octave_scale(const Team& team, const Workspace& at, const Part& part,
                                         const float* x, int count) {
  const float level_of_rms = (part.bits == 3 ? 59.0F : 46.0F) / 64;
  const float squares = sum(team, count, [=](int i) { return x[i] * x[i]; });
  const float divisor = greater(sqrtf(squares / static_cast<float>(count)), 1e-12F) / level_of_rms;
  const float dot =
      sum(team, count, [=, levels = at.tables + part.levels, bits = part.bits](int i) {
        return x[i] * levels[nearest_level_ties_down(levels, bits, x[i] / divisor)];
      });
  return {{divisor}, to_float16(dot > 0 ? squares / dot : 0)};
}

template <typename Team>
KVLENS_PORTABLE ChosenScale choose_scale(const Team& team, const Workspace& at, const Part& part,
                                         const float* x, int count) {
  const ScaleRule rule = part.scale;
  if (rule == ScaleRule::none) return {};
  if (rule == ScaleRule::ggml_signed_max) return signed_max_scale(team, at, part, x, count);
  if (rule == ScaleRule::octave) return octave_scale(team, at, part, x, count);
  if (part.four_over_six) return four_over_six_scale(team, at, part, x, count);
  if (scales_by_length(rule)) {
    const float norm = sqrtf(sum(team, count, [=](int i) { return x[i] * x[i]; }));
    return {{divisor_of(ScaleRule::norm, {norm})}, to_float16(norm)};
  }
  const auto value = [=](int i) { return x[i]; };
  return scale_of_range(at, part, minimum(team, count, value), maximum(team, count, value));
}

/// A function from a channel to its static scale, for encoding or for decoding.
KVLENS_PORTABLE auto static_scales(const HeadFormat& at, bool encodes) {
  return [factors = at.of_head(encodes ? at.format.encoding_factor : at.format.step),
          zeros = at.of_head(at.format.zero_point)](int channel) {
    return Affine{factors[channel], 0, zeros[channel]};
  };
}

}  // namespace kvlens::stages
