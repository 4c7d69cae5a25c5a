#include "core/runtime/codec/codec.h"

#include <algorithm>
#include <numeric>

#include "core/base/error.h"
#include "core/runtime/codec/codec_options.h"

namespace kvlens {
namespace {

/// A fitted codebook has no level that stands for zero.
bool lacks_zero_point(const Codec& codec) {
  return codec.code == Code::k_means && codec.has_static_scale() && !codec.zero_point;
}

constexpr int kKvarnTile = 128;

bool lacks_tile(const Codec& codec) { return is_kvarn(codec.scale) && codec.token_group == 0; }

}  // namespace

bool Codec::needs_fit() const {
  bool is_fitted = observes_range() || code == Code::k_means;
  transforms.for_each_active(
      [&]<typename Transform>(const Transform&) { is_fitted |= FittedTransform<Transform>; });
  return is_fitted;
}

void validate(const Codec& codec) {
  const std::span<const ScaleRule> scales = scales_of(codec.code);
  if (std::ranges::count(scales, codec.scale) == 0) {
    throw InputError("code '{}' cannot be used with scale '{}'; its default scale is '{}'",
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
  if (lacks_tile(codec)) throw InputError("scale '{}' needs token_group", name_of(codec.scale));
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
  if (lacks_tile(codec)) codec.token_group = kKvarnTile;
  return codec;
}

Codec fitted_like(Codec codec) {
  if (codec.observes_range() || codec.code == Code::k_means) return codec;
  codec.bits = 0;
  codec.half_bit = false;
  if (codec.code == Code::short_trellis) codec.code = Code::trellis;
  return codec;
}

Rotation rotation_of(const Codec& codec) { return codec.transforms.get<Rotate>().kind; }

Codec with_rotation(Codec codec, Rotation rotation) {
  codec.transforms.get<Rotate>().kind = rotation;
  return codec;
}

bool has_transform_besides_rotation(const Codec& codec) {
  return !codec.transforms.has_only<Rotate>();
}

Keep keep_of(const Codec& codec, Keep keep) {
  return {keep.first, std::max<int64_t>(keep.last, codec.delay),
          std::lcm(std::max(codec.batch, 1), std::max(codec.token_group, 1))};
}

}  // namespace kvlens
