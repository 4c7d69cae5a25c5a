#include "core/codec/codec.h"

#include <algorithm>
#include <array>

#include "core/base/error.h"
#include "core/codec/vector_format.h"

namespace kvlens {

CodeTraits traits_of(Code code) {
  static constexpr std::array kUnscaled{ScaleRule::none};
  static constexpr std::array kIntegerScales{ScaleRule::min_max, ScaleRule::abs_max};
  static constexpr std::array kFloatScales{ScaleRule::none, ScaleRule::abs_max};
  static constexpr std::array kCodebookScales{ScaleRule::norm};
  switch (code) {
    case Code::integer: return {2, 8, kIntegerScales};
    case Code::fp8_e4m3: return {8, 8, kFloatScales};
    case Code::lloyd_max: return {1, 8, kCodebookScales};
    case Code::none: break;
  }
  return {kUnquantizedBits, kUnquantizedBits, kUnscaled};
}

std::string_view name_of(Rotation rotation) {
  return rotation == Rotation::hadamard ? "hadamard" : "none";
}

std::string_view name_of(ScaleRule scale) {
  switch (scale) {
    case ScaleRule::norm: return "norm";
    case ScaleRule::min_max: return "min_max";
    case ScaleRule::abs_max: return "abs_max";
    case ScaleRule::none: break;
  }
  return "none";
}

std::string_view name_of(Code code) {
  switch (code) {
    case Code::integer: return "int";
    case Code::fp8_e4m3: return "fp8_e4m3";
    case Code::lloyd_max: return "lloyd_max";
    case Code::none: break;
  }
  return "none";
}

void validate(const Codec& codec) {
  const CodeTraits traits = traits_of(codec.code);
  if (codec.bits < traits.min_bits || codec.bits > traits.max_bits) {
    throw InputError("code '{}' takes {} bits, not {}", name_of(codec.code),
                     traits.min_bits == traits.max_bits
                         ? std::to_string(traits.min_bits)
                         : fmt::format("{} to {}", traits.min_bits, traits.max_bits),
                     codec.bits);
  }
  if (std::ranges::count(traits.scales, codec.scale) == 0) {
    throw InputError("code '{}' does not go with scale '{}'; its default is '{}'",
                     name_of(codec.code), name_of(codec.scale), name_of(traits.scales[0]));
  }
  if (codec.norm_correction && codec.scale != ScaleRule::norm) {
    throw InputError("norm_correction needs code 'lloyd_max', which stores the norm");
  }
  if (codec.sign_seed && codec.rotation == Rotation::none) {
    throw InputError("sign_seed needs a rotation");
  }
  if (!codec.is_lossy() && codec.rotation != Rotation::none) {
    throw InputError("code 'none' takes no rotation");
  }
}

Codec nearest_valid(Codec codec) {
  if (!codec.is_lossy()) return {};
  const CodeTraits traits = traits_of(codec.code);
  codec.bits = std::clamp(codec.bits, traits.min_bits, traits.max_bits);
  if (std::ranges::count(traits.scales, codec.scale) == 0) codec.scale = traits.scales.front();
  if (codec.scale != ScaleRule::norm) codec.norm_correction = false;
  if (codec.rotation == Rotation::none) codec.sign_seed.reset();
  return codec;
}

int vector_bytes(const Codec& codec, int dim) {
  return code_bytes(dim, codec.bits) + scale_bytes(codec.scale);
}

int rotation_block(const Codec& codec, int dim) {
  return codec.rotation == Rotation::hadamard ? dim & -dim : 1;
}

}  // namespace kvlens
