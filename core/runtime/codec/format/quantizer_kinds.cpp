#include "core/runtime/codec/format/quantizer_kinds.h"

namespace kvlens {

std::span<const ScaleRule> scales_of(Code code) {
  using enum ScaleRule;
  static constexpr std::array kUnscaled{none};
  static constexpr std::array kInteger{min_max,
                                       abs_max,
                                       range,
                                       kvtuner,
                                       llm_compressor_abs_max,
                                       vllm_zero_point,
                                       ggml_abs_max,
                                       ggml_signed_max,
                                       ggml_min_max,
                                       calibrated,
                                       fastdeploy_calibrated,
                                       kvarn_key,
                                       kvarn_value};
  static constexpr std::array kE4m3{none,
                                    abs_max,
                                    llm_compressor_abs_max,
                                    fastdeploy_abs_max,
                                    calibrated,
                                    fastdeploy_calibrated,
                                    transformers_calibrated,
                                    ceil_exponent,
                                    deepseek_exponent};
  static constexpr std::array kE5m2{none, abs_max, calibrated};
  static constexpr std::array kE2m1{mx_exponent, ggml_exponent, nvfp4,           nvfp4_unit,
                                    e4m3_block,  ceil_exponent, sglang_exponent, nearest_exponent};
  static constexpr std::array kSpherical{norm, best_fit, unbiased};
  static constexpr std::array kTrellis{best_fit, norm, unbiased};
  static constexpr std::array kIq4{ggml_signed_max};
  static constexpr std::array kFitted{range, calibrated};
  static constexpr std::array kOctave{octave};
  switch (code) {
    case Code::integer: return kInteger;
    case Code::fp8_e4m3: return kE4m3;
    case Code::fp8_e5m2: return kE5m2;
    case Code::fp4_e2m1: return kE2m1;
    case Code::lloyd_max:
    case Code::uniform:
    case Code::beta: return kSpherical;
    case Code::short_trellis:
    case Code::trellis: return kTrellis;
    case Code::iq4_nl: return kIq4;
    case Code::k_means: return kFitted;
    case Code::octave: return kOctave;
    case Code::none: break;
  }
  return kUnscaled;
}

BitRange widths_of(Code code, ScaleRule scale) {
  switch (code) {
    case Code::none: return {kUnquantizedBits, kUnquantizedBits};
    case Code::fp8_e4m3:
    case Code::fp8_e5m2: return {8, 8};
    case Code::fp4_e2m1:
    case Code::iq4_nl: return {4, 4};
    case Code::lloyd_max:
    case Code::uniform:
    case Code::beta: return {1, 8};
    case Code::short_trellis:
    case Code::trellis: return {1, 7};
    case Code::octave: return {3, 4};
    case Code::integer:
    case Code::k_means: break;
  }
  switch (scale) {
    case ScaleRule::vllm_zero_point: return {2, 4};
    case ScaleRule::ggml_abs_max: return {8, 8};
    case ScaleRule::ggml_signed_max:
    case ScaleRule::ggml_min_max: return {4, 5};
    default: return {2, 8};
  }
}

}  // namespace kvlens
