#pragma once

#include <compare>

#include "core/base/model_shape.h"
#include "core/runtime/codec/format/quantizer_kinds.h"
#include "core/runtime/codec/transforms/transforms.h"

namespace kvlens {

constexpr int kMaxWaiting = 65536;  ///< tokens, for `batch` and `delay`

/// How the keys or the values of a layer are stored: transforms, and then a quantizer.
/// `codec_options` says what each optional field does.
struct Codec {
  Transforms transforms{};

  int outliers = 0;
  double clip = 100;

  ScaleRule scale = ScaleRule::none;
  int group = 0;
  int token_group = 0;
  Per per = Per::tensor;
  bool zero_point = false;
  Observer observer = Observer::min_max;
  double percentile = 99.9;
  bool four_over_six = false;

  Code code = Code::none;
  int bits = kUnquantizedBits;
  int wide_channels = 0;
  bool half_bit = false;
  bool norm_correction = false;
  bool qjl = false;

  int batch = 0;
  int delay = 0;

  QuantizerKind quantizer_kind() const { return {scale, code, bits}; }
  bool is_lossy() const { return code != Code::none; }
  bool has_static_scale() const {
    return scale == ScaleRule::calibrated || scale == ScaleRule::fastdeploy_calibrated ||
           scale == ScaleRule::transformers_calibrated;
  }
  /// Whether a range is observed: for a static scale, or for NVFP4's outer one.
  bool observes_range() const { return has_static_scale() || scale == ScaleRule::nvfp4; }
  /// Whether values can outgrow a scale that was set without seeing them.
  bool has_fixed_scale() const {
    return observes_range() || is_nvfp4(scale) || (is_lossy() && scale == ScaleRule::none);
  }
  bool needs_fit() const;
  /// Whether each head shares its bits out among groups of channels.
  bool is_graded() const {
    return is_trellis(code) && transforms.get<Basis>().kind == BasisKind::graded;
  }

  auto operator<=>(const Codec&) const = default;
};

/// Throws `InputError` unless its choices go together.
void validate(const Codec& codec);

/// `codec` with the least change that makes its other choices go with its code.
Codec nearest_valid(Codec codec);

/// The same for all codecs that have the same fit, such as one trellis at every width.
Codec fitted_like(Codec codec);

Rotation rotation_of(const Codec& codec);
Codec with_rotation(Codec codec, Rotation rotation);
/// Whether its vectors are changed before they are quantized, other than by a rotation.
bool has_transform_besides_rotation(const Codec& codec);

/// The tokens that stay unquantized once the codec's own waiting is added to a preset's.
Keep keep_of(const Codec& codec, Keep keep);

}  // namespace kvlens
