#pragma once

#include "core/base/tensor.h"
#include "core/runtime/codec/format/quantizer_kinds.h"

namespace kvlens {

enum class Rounding { half_even, half_away, half_up, half_toward_zero, half_down };

/// How a scale rule rounds. Each follows its engine exactly, ties included.
struct RuleTraits {
  Rounding rounding = Rounding::half_even;
  bool multiplies = false;     ///< computes x · (1 / step), which breaks ties unlike x / step
  bool integer_first = false;  ///< a float code is rounded to a whole number before its cast

  bool operator==(const RuleTraits&) const = default;
};

KVLENS_PORTABLE constexpr RuleTraits traits_of(ScaleRule rule) {
  using enum Rounding;
  switch (rule) {
    case ScaleRule::min_max: return {.rounding = half_up};
    case ScaleRule::abs_max:
    case ScaleRule::ggml_abs_max: return {.rounding = half_away, .multiplies = true};
    case ScaleRule::vllm_zero_point:
    case ScaleRule::ggml_signed_max:
    case ScaleRule::ggml_min_max: return {.rounding = half_up, .multiplies = true};
    case ScaleRule::fastdeploy_abs_max:
    case ScaleRule::fastdeploy_calibrated: return {.multiplies = true, .integer_first = true};
    case ScaleRule::ggml_exponent: return {.rounding = half_toward_zero};
    case ScaleRule::sglang_exponent: return {.rounding = half_away};
    case ScaleRule::nearest_exponent:
    case ScaleRule::octave: return {.rounding = half_down};
    case ScaleRule::nvfp4_unit: return {.multiplies = true};
    case ScaleRule::none:
    case ScaleRule::norm:
    case ScaleRule::best_fit:
    case ScaleRule::unbiased:
    case ScaleRule::kvarn_key:
    case ScaleRule::kvarn_value:
    case ScaleRule::range:
    case ScaleRule::kvtuner:
    case ScaleRule::llm_compressor_abs_max:
    case ScaleRule::mx_exponent:
    case ScaleRule::nvfp4:
    case ScaleRule::e4m3_block:
    case ScaleRule::ceil_exponent:
    case ScaleRule::deepseek_exponent:
    case ScaleRule::transformers_calibrated:
    case ScaleRule::calibrated: break;
  }
  return {};
}

/// Some engines scale in the model's own type. vLLM serves llm-compressor's FP8 scales in float32.
KVLENS_PORTABLE constexpr DType arithmetic_of(ScaleRule rule, Code code, DType cache) {
  const bool narrow =
      rule == ScaleRule::kvtuner || rule == ScaleRule::llm_compressor_abs_max ||
      rule == ScaleRule::fastdeploy_abs_max || rule == ScaleRule::fastdeploy_calibrated ||
      (code == Code::integer && (rule == ScaleRule::range || rule == ScaleRule::calibrated));
  return narrow ? cache : DType::float32;
}

}  // namespace kvlens
