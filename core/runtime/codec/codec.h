#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "core/base/model_shape.h"

namespace kvlens {

enum class Rotation {
  none,
  hadamard,
  dense,  ///< a random orthogonal matrix
  ggml,   ///< Hadamard, in llama.cpp's blocks and only at its head sizes
  vllm,   ///< Hadamard with vLLM's own signs, and not normalised
};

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
  k_means
};

/// What shares one static scale.
enum class Per { tensor, head, channel };

/// How calibration picks the range that a static scale covers.
enum class Observer { min_max, percentile, mse };

// As presets spell them, in the order of each enumeration.
inline constexpr auto kRotationNames =
    std::to_array<std::string_view>({"none", "hadamard", "dense", "ggml", "vllm"});
inline constexpr auto kScaleNames = std::to_array<std::string_view>(
    {"none", "norm", "min_max", "abs_max", "best_fit", "range", "kvtuner", "llm_compressor_abs_max",
     "vllm_zero_point", "fastdeploy_abs_max", "ggml_abs_max", "ggml_signed_max", "ggml_min_max",
     "ggml_exponent", "mx_exponent", "nvfp4", "static", "fastdeploy_static"});
inline constexpr auto kCodeNames =
    std::to_array<std::string_view>({"none", "int", "fp8_e4m3", "lloyd_max", "fp8_e5m2", "fp4_e2m1",
                                     "iq4_nl", "beta", "trellis", "k_means"});
inline constexpr auto kPerNames = std::to_array<std::string_view>({"tensor", "head", "channel"});
inline constexpr auto kObserverNames =
    std::to_array<std::string_view>({"min_max", "percentile", "mse"});

constexpr std::string_view name_of(Rotation of) { return kRotationNames[static_cast<size_t>(of)]; }
constexpr std::string_view name_of(ScaleRule of) { return kScaleNames[static_cast<size_t>(of)]; }
constexpr std::string_view name_of(Code of) { return kCodeNames[static_cast<size_t>(of)]; }

constexpr int kMaxSignSeed = 0x7FFFFFFF;
constexpr int kUnquantizedBits = 16;
constexpr int kMaxWaiting = 65536;  ///< tokens, for `batch` and `delay`

/// One side's quantizer, as data. The stages run in the order of the fields, and
/// `codec_options` says what each of the optional ones does.
struct Codec {
  bool before_rope = false;
  bool centre = false;
  bool balance = false;
  int split = 0;
  std::optional<uint32_t> sign_seed{};  ///< flips channel signs before the rotation
  Rotation rotation = Rotation::none;
  int outliers = 0;

  ScaleRule scale = ScaleRule::none;
  int group = 0;
  int token_group = 0;
  Per per = Per::tensor;
  bool zero_point = false;
  Observer observer = Observer::min_max;
  double percentile = 99.9;

  Code code = Code::none;
  int bits = kUnquantizedBits;
  bool norm_correction = false;
  bool qjl = false;

  int batch = 0;
  int delay = 0;

  bool is_lossy() const { return code != Code::none; }
  bool has_static_scale() const {
    return scale == ScaleRule::calibrated || scale == ScaleRule::fastdeploy_calibrated;
  }
  /// Whether a range is observed: for a static scale, or for NVFP4's outer one.
  bool observes_range() const { return has_static_scale() || scale == ScaleRule::nvfp4; }
  /// Whether values can outgrow a scale that was set without seeing them.
  bool has_fixed_scale() const {
    return observes_range() || (is_lossy() && scale == ScaleRule::none);
  }
  bool needs_fit() const {
    return observes_range() || centre || balance || split > 0 || code == Code::k_means;
  }

  auto operator<=>(const Codec&) const = default;
};

/// The scale rules that a code goes with. The first is its default.
std::span<const ScaleRule> scales_of(Code code);

struct BitRange {
  int least;
  int most;
};
BitRange widths_of(Code code, ScaleRule scale);

/// Throws `InputError` unless the stages fit together.
void validate(const Codec& codec);

/// `codec` with the least change that makes the other stages fit its code.
Codec nearest_valid(Codec codec);

Rotation rotation_of(const Codec& codec);
Codec with_rotation(Codec codec, Rotation rotation);
/// Whether its vectors are changed before they are quantized, other than by a rotation.
bool has_transform_besides_rotation(const Codec& codec);

/// The width of each Hadamard block at this head size; 1 if there are none.
int rotation_block(const Codec& codec, int dim, Side side);

/// The tokens that stay unquantized once the codec's own waiting is added to a preset's.
Keep keep_of(const Codec& codec, Keep keep);

}  // namespace kvlens
