#pragma once

// A codec says which features it needs, and each fused kernel lists those that it supports. A codec
// that needs anything else takes the general path, so a new feature is never skipped in silence.

#include <bitset>
#include <initializer_list>

#include "core/runtime/codec/codec.h"

namespace kvlens {

/// What a quantizer may do besides its code and its scale rule.
enum class QuantizerFeature {
  outliers,
  channel_groups,
  token_groups,
  static_zero_point,
  norm_correction,
  qjl,
  four_over_six,
  wide_channels,
  clip,
  half_bit,
};

/// A set of transforms, kinds of rotation, codes, scale rules and quantizer features.
class Features {
 public:
  Features() = default;
  Features(Rotation rotation) { bits_.set(kRotations + static_cast<size_t>(rotation)); }
  Features(Code code) { bits_.set(kCodes + static_cast<size_t>(code)); }
  Features(ScaleRule rule) { bits_.set(kScales + static_cast<size_t>(rule)); }
  Features(QuantizerFeature feature) { bits_.set(kOthers + static_cast<size_t>(feature)); }
  /// The union.
  Features(std::initializer_list<Features> sets) {
    for (const Features& set : sets) *this |= set;
  }
  template <typename... Some>
  static Features transforms() {
    Features features;
    (features.bits_.set(Transforms::index_of<Some>()), ...);
    return features;
  }

  Features& operator|=(const Features& other) {
    bits_ |= other.bits_;
    return *this;
  }
  bool includes(const Features& needed) const { return (needed.bits_ & ~bits_).none(); }

 private:
  static constexpr size_t kRotations = Transforms::kCount;
  static constexpr size_t kCodes = kRotations + kRotationNames.size();
  static constexpr size_t kScales = kCodes + kCodeNames.size();
  static constexpr size_t kOthers = kScales + kScaleNames.size();

  std::bitset<128> bits_;
};

/// What a kernel must support to run this codec.
Features features_of(const Codec& codec);

}  // namespace kvlens
