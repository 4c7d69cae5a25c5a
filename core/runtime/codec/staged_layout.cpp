#include "core/runtime/codec/staged_layout.h"

#include <algorithm>

namespace kvlens {
namespace {

void set_levels(Part& part, const Codec& codec) {
  const auto set_range = [&](float low, float high, float half_step) {
    part.lowest_level = low;
    part.highest_level = high;
    part.clip_below = low - half_step;
    part.clip_above = high + half_step;
  };
  if (codec.code == Code::fp8_e4m3)
    return set_range(-kLargestE4m3, kLargestE4m3, kClipsE4m3 - kLargestE4m3);
  if (codec.code == Code::fp8_e5m2) return set_range(-kLargestE5m2, kLargestE5m2, 4096);
  if (codec.code == Code::fp4_e2m1) return set_range(-6, 6, 1);

  const int half = 1 << (codec.bits - 1);
  const bool is_signed =
      codec.code == Code::integer &&
      (codec.has_static_scale() || codec.scale == ScaleRule::abs_max ||
       codec.scale == ScaleRule::ggml_abs_max || codec.scale == ScaleRule::kvtuner ||
       codec.scale == ScaleRule::llm_compressor_abs_max);
  if (!is_signed) return set_range(0, static_cast<float>(2 * half - 1), 0.5F);
  const bool fastdeploy = codec.scale == ScaleRule::fastdeploy_calibrated;
  (fastdeploy ? part.bias : part.sign_bit) = half;
  set_range(static_cast<float>(fastdeploy && !codec.zero_point ? 1 - half : -half),
            static_cast<float>(half - 1), 0.5F);
}

/// Appends a part of `dim` channels to the row.
void add_part(StagedFormat& format, const Codec& codec, int dim, int bits) {
  Part part{{codec.scale, dim, codec.qjl ? bits - 1 : bits, codec.group},
            codec.code,
            codec.scale,
            codec.norm_correction,
            codec.four_over_six};
  set_levels(part, codec);
  part.has_qjl = codec.qjl;
  if (format.static_scale || (format.groups_tokens && !is_kvarn(codec.scale))) part.groups = 0;
  if (codec.half_bit) part.first_byte = code_bytes(dim / (2 * kGradedGroup) * kGradedGroup, 1);
  if (format.part_count > 0) {
    part.first_channel = format.parts[0].dim;
    part.first_byte = format.parts[0].bytes();
  }
  format.parts[format.part_count++] = part;
}

}  // namespace

StagedFormat staged_layout(const Codec& codec, const Site& site) {
  StagedFormat format;
  format.rule = traits_of(codec.scale);
  format.arithmetic = arithmetic_of(codec.scale, codec.code, site.dtype);
  format.dim = site.dim;
  format.groups_tokens = codec.token_group > 0;
  format.static_scale = codec.has_static_scale();
  format.scales_channels =
      format.groups_tokens || (format.static_scale && codec.per == Per::channel);
  format.fixed_scale = codec.has_fixed_scale();
  format.first_position = site.first_position;
  format.clipped_values = std::max(site.dim - 1 - static_cast<int>(codec.clip * site.dim / 100), 0);

  const int wide = std::min(
      site.dim, codec.wide_channels + codec.transforms.get<Split>().wide_channels(site.dim));
  if (wide > 0) add_part(format, codec, wide, codec.bits + 1);
  if (wide == 0 || wide < site.dim) add_part(format, codec, site.dim - wide, codec.bits);
  const Part& last = format.parts[format.part_count - 1];
  format.block = {site.dim, last.first_byte + last.bytes(), std::min(codec.outliers, site.dim),
                  codec.token_group, channel_scale_bytes(codec.scale)};
  return format;
}

float highest_level(const Codec& codec) { return staged_layout(codec, {1}).parts[0].highest_level; }

BlockSize block_size(const Codec& codec, int dim) {
  if (!codec.is_lossy()) return {1, dim * kUnquantizedBits / 8};
  const StagedFormat format = staged_layout(codec, {dim});
  return {format.block.tokens, format.block.bytes};
}

}  // namespace kvlens
