#pragma once

#include "core/base/tensor.h"
#include "core/runtime/codec/codec.h"

namespace kvlens {

constexpr int kGgmlBlock = 32;

enum class Rounding { half_even, half_away, half_up, half_toward_zero };

/// What follows from a scale rule, apart from its formula.
struct RuleTraits {
  Rounding rounding = Rounding::half_even;
  int scale_bytes = 0;      ///< stored for each group
  int group = 0;            ///< channels that share a scale, where the rule fixes that
  bool multiplies = false;  ///< by the step's reciprocal, which breaks ties otherwise than dividing
  bool ggml_blocks = false;    ///< each scale precedes its own codes
  bool integer_first = false;  ///< a float code is rounded to a whole number before its cast

  bool operator==(const RuleTraits&) const = default;
};

KVLENS_PORTABLE constexpr RuleTraits traits_of(ScaleRule rule) {
  using enum Rounding;
  const auto ggml = [](Rounding rounding, int scale_bytes, bool multiplies = true) {
    return RuleTraits{rounding, scale_bytes, kGgmlBlock, multiplies, true};
  };
  switch (rule) {
    case ScaleRule::llm_compressor_abs_max:
    case ScaleRule::norm:
    case ScaleRule::best_fit: return {.scale_bytes = 2};
    case ScaleRule::min_max: return {.rounding = half_up, .scale_bytes = 4};
    case ScaleRule::abs_max: return {.rounding = half_away, .scale_bytes = 4, .multiplies = true};
    case ScaleRule::range:
    case ScaleRule::kvtuner: return {.scale_bytes = 4};
    case ScaleRule::vllm_zero_point:
      return {.rounding = half_up, .scale_bytes = 4, .multiplies = true};
    case ScaleRule::fastdeploy_abs_max:
      return {.scale_bytes = 2, .multiplies = true, .integer_first = true};
    case ScaleRule::fastdeploy_calibrated: return {.multiplies = true, .integer_first = true};
    case ScaleRule::ggml_abs_max: return ggml(half_away, 2);
    case ScaleRule::ggml_signed_max: return ggml(half_up, 2);
    case ScaleRule::ggml_min_max: return ggml(half_up, 4);
    case ScaleRule::ggml_exponent: return ggml(half_toward_zero, 1, false);
    case ScaleRule::mx_exponent: return {.scale_bytes = 1, .group = 32};
    case ScaleRule::nvfp4: return {.scale_bytes = 1, .group = 16};
    case ScaleRule::none:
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
