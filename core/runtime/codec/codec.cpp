#include "core/runtime/codec/codec.h"

#include <algorithm>
#include <numeric>

#include "core/base/error.h"
#include "core/runtime/codec/codec_options.h"

namespace kvlens {
namespace {

constexpr int kGgmlRotationBlock = 64;

bool takes_seed(Rotation rotation) {
  return rotation == Rotation::hadamard || rotation == Rotation::dense;
}

/// A fitted codebook has no level that stands for zero.
bool lacks_zero_point(const Codec& codec) {
  return codec.code == Code::k_means && codec.has_static_scale() && !codec.zero_point;
}

}  // namespace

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
                                       fastdeploy_calibrated};
  static constexpr std::array kE4m3{
      none, abs_max, llm_compressor_abs_max, fastdeploy_abs_max, calibrated, fastdeploy_calibrated};
  static constexpr std::array kE5m2{none, abs_max, calibrated};
  static constexpr std::array kE2m1{mx_exponent, ggml_exponent, nvfp4};
  static constexpr std::array kSpherical{norm, best_fit};
  static constexpr std::array kTrellis{best_fit, norm};
  static constexpr std::array kIq4{ggml_signed_max};
  static constexpr std::array kFitted{range, calibrated};
  switch (code) {
    case Code::integer: return kInteger;
    case Code::fp8_e4m3: return kE4m3;
    case Code::fp8_e5m2: return kE5m2;
    case Code::fp4_e2m1: return kE2m1;
    case Code::lloyd_max:
    case Code::beta: return kSpherical;
    case Code::trellis: return kTrellis;
    case Code::iq4_nl: return kIq4;
    case Code::k_means: return kFitted;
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
    case Code::beta: return {1, 8};
    case Code::trellis: return {1, 7};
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

void validate(const Codec& codec) {
  const std::span<const ScaleRule> scales = scales_of(codec.code);
  if (std::ranges::count(scales, codec.scale) == 0) {
    throw InputError("code '{}' does not go with scale '{}'; its default is '{}'",
                     name_of(codec.code), name_of(codec.scale), name_of(scales[0]));
  }
  if (const auto [least, most] = widths_of(codec.code, codec.scale);
      codec.bits < least || codec.bits > most) {
    throw InputError("code '{}' with scale '{}' takes {} bits, not {}", name_of(codec.code),
                     name_of(codec.scale),
                     least == most ? std::to_string(least) : fmt::format("{} to {}", least, most),
                     codec.bits);
  }
  for (const CodecOption& option : codec_options()) {
    if (option.is_set(codec) && !option.applies(codec)) {
      throw InputError("{} needs {}", option.key, option.needs);
    }
  }
  if (lacks_zero_point(codec))
    throw InputError("code 'k_means' with a static scale needs zero_point");
  if (codec.sign_seed && !takes_seed(codec.rotation)) {
    throw InputError("sign_seed needs a rotation, 'hadamard' or 'dense'");
  }
  if (!codec.is_lossy() && codec.rotation != Rotation::none) {
    throw InputError("code 'none' takes no rotation");
  }
}

Codec nearest_valid(Codec codec) {
  if (!codec.is_lossy()) return {};
  const std::span<const ScaleRule> scales = scales_of(codec.code);
  if (std::ranges::count(scales, codec.scale) == 0) codec.scale = scales.front();
  const auto [least, most] = widths_of(codec.code, codec.scale);
  codec.bits = std::clamp(codec.bits, least, most);
  for (const CodecOption& option : codec_options()) {
    if (!option.applies(codec)) option.set(codec, option.get({}));
  }
  if (lacks_zero_point(codec)) codec.zero_point = true;
  if (!takes_seed(codec.rotation)) codec.sign_seed.reset();
  return codec;
}

Rotation rotation_of(const Codec& codec) { return codec.rotation; }

Codec with_rotation(Codec codec, Rotation rotation) {
  codec.rotation = rotation;
  return codec;
}

bool has_transform_besides_rotation(const Codec& codec) {
  return codec.before_rope || codec.centre || codec.balance || codec.split > 0;
}

int rotation_block(const Codec& codec, int dim, Side side) {
  if (codec.rotation == Rotation::none || codec.rotation == Rotation::dense) return 1;
  if (codec.rotation == Rotation::ggml) {
    if (dim % kGgmlRotationBlock != 0) return 1;
    if (side == Side::value) return kGgmlRotationBlock;
  }
  return dim & -dim;
}

Keep keep_of(const Codec& codec, Keep keep) {
  return {keep.first, std::max<int64_t>(keep.last, codec.delay),
          std::lcm(std::max(codec.batch, 1), std::max(codec.token_group, 1))};
}

}  // namespace kvlens
