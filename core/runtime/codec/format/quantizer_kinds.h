#pragma once

// The choices that make up a quantizer, and which of them go together.

#include <array>
#include <span>
#include <string_view>

#include "core/base/portable.h"

namespace kvlens {

/// How values are brought into the range of their code, how they round, and what is stored.
/// Each engine has its own way; docs/codecs.md gives the formulas.
enum class ScaleRule {
  none,
  norm,
  min_max,
  abs_max,
  best_fit,
  range,
  kvtuner,
  llm_compressor_abs_max,
  vllm_zero_point,
  fastdeploy_abs_max,
  ggml_abs_max,
  ggml_signed_max,
  ggml_min_max,
  ggml_exponent,
  mx_exponent,
  nvfp4,
  calibrated,
  fastdeploy_calibrated,
  transformers_calibrated,
  nvfp4_unit,
  e4m3_block,
  ceil_exponent,
  sglang_exponent,
  deepseek_exponent,
  nearest_exponent,
  octave,
  unbiased,
  kvarn_key,
  kvarn_value,
};

/// The levels that a scaled value is rounded to.
enum class Code {
  none,
  integer,
  fp8_e4m3,
  lloyd_max,
  fp8_e5m2,
  fp4_e2m1,
  iq4_nl,
  beta,
  trellis,
  k_means,
  octave,
  uniform,
  short_trellis,
};

/// What shares one static scale.
enum class Per { tensor, head, channel };

/// How calibration picks the range that a static scale covers.
enum class Observer { min_max, percentile, mse };

// As presets spell them, in the order of each enumeration.
// clang-format off
inline constexpr auto kScaleNames = std::to_array<std::string_view>(
    {"none", "norm", "min_max", "abs_max", "best_fit", "range", "kvtuner", "llm_compressor_abs_max",
     "vllm_zero_point", "fastdeploy_abs_max", "ggml_abs_max", "ggml_signed_max", "ggml_min_max",
     "ggml_exponent", "mx_exponent", "nvfp4", "static", "fastdeploy_static", "transformers_static",
     "nvfp4_unit", "e4m3_block", "ceil_exponent", "sglang_exponent", "deepseek_exponent",
     "nearest_exponent", "octave", "unbiased", "kvarn_key", "kvarn_value"});
// clang-format on
inline constexpr auto kCodeNames = std::to_array<std::string_view>(
    {"none", "int", "fp8_e4m3", "lloyd_max", "fp8_e5m2", "fp4_e2m1", "iq4_nl", "beta", "trellis",
     "k_means", "octave", "uniform", "short_trellis"});
inline constexpr auto kPerNames = std::to_array<std::string_view>({"tensor", "head", "channel"});
inline constexpr auto kObserverNames =
    std::to_array<std::string_view>({"min_max", "percentile", "mse"});

constexpr std::string_view name_of(ScaleRule of) { return kScaleNames[static_cast<size_t>(of)]; }
constexpr std::string_view name_of(Code of) { return kCodeNames[static_cast<size_t>(of)]; }

constexpr int kUnquantizedBits = 16;

/// The three choices that every quantizer makes.
struct QuantizerKind {
  ScaleRule scale;
  Code code;
  int bits;
};

/// Whether the rule stores one positive fp16 number for a whole vector: its norm, or a fitted step.
KVLENS_PORTABLE constexpr bool scales_by_length(ScaleRule rule) {
  return rule == ScaleRule::norm || rule == ScaleRule::best_fit || rule == ScaleRule::unbiased;
}

/// Whether a code of b bits reaches 2^(b+1) levels, by a search along the channels.
KVLENS_PORTABLE constexpr bool is_trellis(Code code) {
  return code == Code::trellis || code == Code::short_trellis;
}

/// Whether a tile of tokens has a scale for each channel and one for each token.
KVLENS_PORTABLE constexpr bool is_kvarn(ScaleRule rule) {
  return rule == ScaleRule::kvarn_key || rule == ScaleRule::kvarn_value;
}

/// Whether its block scales are multiplied by a global one, be that calibrated or 1.
KVLENS_PORTABLE constexpr bool is_nvfp4(ScaleRule rule) {
  return rule == ScaleRule::nvfp4 || rule == ScaleRule::nvfp4_unit;
}

/// The scale rules that a code goes with. The first is its default.
std::span<const ScaleRule> scales_of(Code code);

struct BitRange {
  int least;
  int most;
};
BitRange widths_of(Code code, ScaleRule scale);

}  // namespace kvlens
