#include "core/runtime/codec/features.h"

namespace kvlens {

Features features_of(const Codec& codec) {
  // This names every field, so that a new one fails to compile until it is considered here. The
  // unused ones change only the numbers in the tables, the width, or which tokens are quantized.
  [[maybe_unused]] const auto& [transforms, outliers, clip, scale, group, token_group, per,
                                zero_point, observer, percentile, four_over_six, code, bits,
                                wide_channels, half_bit, norm_correction, qjl, batch, delay] =
      codec;
  Features needed{code, scale};
  transforms.for_each_active([&needed]<typename Transform>(const Transform&) {
    needed |= Features::transforms<Transform>();
  });
  if (transforms.has<Rotate>()) needed |= rotation_of(codec);
  if (outliers > 0) needed |= QuantizerFeature::outliers;
  if (group > 0) needed |= QuantizerFeature::channel_groups;
  if (token_group > 0) needed |= QuantizerFeature::token_groups;
  if (zero_point) needed |= QuantizerFeature::static_zero_point;
  if (norm_correction) needed |= QuantizerFeature::norm_correction;
  if (qjl) needed |= QuantizerFeature::qjl;
  if (four_over_six) needed |= QuantizerFeature::four_over_six;
  if (wide_channels > 0) needed |= QuantizerFeature::wide_channels;
  if (clip < 100) needed |= QuantizerFeature::clip;
  if (half_bit) needed |= QuantizerFeature::half_bit;
  return needed;
}

}  // namespace kvlens
