#include "core/runtime/codec/staged_layout.h"

#include <algorithm>
#include <cmath>

namespace kvlens {
namespace {

void set_levels(Part& part, const Codec& codec) {
  const auto reach = [&](float low, float high, float half_step) {
    part.format.lowest_level = low;
    part.format.highest_level = high;
    part.clip_below = low - half_step;
    part.clip_above = high + half_step;
  };
  if (codec.code == Code::fp8_e4m3)
    return reach(-kLargestE4m3, kLargestE4m3, kClipsE4m3 - kLargestE4m3);
  if (codec.code == Code::fp8_e5m2) return reach(-kLargestE5m2, kLargestE5m2, 4096);
  if (codec.code == Code::fp4_e2m1) return reach(-6, 6, 1);

  const int half = 1 << (codec.bits - 1);
  const bool is_signed =
      codec.code == Code::integer &&
      (codec.has_static_scale() || codec.scale == ScaleRule::abs_max ||
       codec.scale == ScaleRule::ggml_abs_max || codec.scale == ScaleRule::kvtuner ||
       codec.scale == ScaleRule::llm_compressor_abs_max);
  if (!is_signed) return reach(0, static_cast<float>(2 * half - 1), 0.5F);
  const bool fastdeploy = codec.scale == ScaleRule::fastdeploy_calibrated;
  (fastdeploy ? part.bias : part.sign_bit) = half;
  reach(static_cast<float>(fastdeploy && !codec.zero_point ? 1 - half : -half),
        static_cast<float>(half - 1), 0.5F);
}

/// Appends a part of `dim` channels, and its bytes to the row.
void add_part(StagedFormat& format, const Codec& codec, Side side, int dim, int bits) {
  const int first_channel = format.part_count == 0 ? 0 : format.parts[0].format.dim;
  Part& part = format.parts[format.part_count++];
  const int block = rotation_block(codec, dim, side);
  const bool normalised = codec.rotation != Rotation::vllm;
  part.format = {.code = codec.code,
                 .scale = codec.scale,
                 .bits = codec.qjl ? bits - 1 : bits,
                 .dim = dim,
                 .rotation_block = block,
                 .rotation_gain = normalised ? static_cast<float>(1 / std::sqrt(block)) : 1,
                 .lowest_level = 0,
                 .highest_level = 0,
                 .norm_correction = codec.norm_correction};
  set_levels(part, codec);
  part.inverse_gain = normalised ? part.format.rotation_gain : 1 / static_cast<float>(block);
  part.first_channel = first_channel;
  part.group = format.rule.group > 0 ? format.rule.group : codec.group > 0 ? codec.group : dim;
  part.groups = format.static_scale || format.groups_tokens ? 0 : ceil_div(dim, part.group);
  part.first_byte = format.row_bytes;
  part.qjl_byte = scale_byte(format.rule, part, part.groups);
  format.row_bytes += part.qjl_byte + (codec.qjl ? code_bytes(dim, 1) + 2 : 0);
}

}  // namespace

StagedFormat staged_layout(const Codec& codec, const Site& site) {
  StagedFormat format;
  format.rule = traits_of(codec.scale);
  format.arithmetic = arithmetic_of(codec.scale, codec.code, site.dtype);
  format.dim = site.dim;
  format.groups_tokens = codec.token_group > 0;
  format.static_scale = codec.has_static_scale();
  format.has_zero_points = codec.zero_point;
  format.scales_channels =
      format.groups_tokens || (format.static_scale && codec.per == Per::channel);
  format.fixed_scale = codec.has_fixed_scale();
  format.before_rope = codec.before_rope;
  format.optional_centre =
      codec.centre && (codec.scale == ScaleRule::norm || codec.scale == ScaleRule::best_fit);
  format.first_position = site.first_position;

  const int wide = site.dim * codec.split / 100;
  if (wide > 0) add_part(format, codec, site.side, wide, codec.bits + 1);
  add_part(format, codec, site.side, site.dim - wide, codec.bits);
  format.outliers = std::min(codec.outliers, site.dim);
  format.outlier_byte = format.row_bytes;
  format.row_bytes += format.outliers * outlier_bytes(site.dim);
  format.block_tokens = std::max(codec.token_group, 1);
  format.block_bytes = format.block_tokens * format.row_bytes +
                       (format.groups_tokens ? site.dim * format.rule.scale_bytes : 0);
  return format;
}

float highest_level(const Codec& codec) {
  return staged_layout(codec, {1}).parts[0].format.highest_level;
}

BlockSize block_size(const Codec& codec, int dim) {
  if (!codec.is_lossy()) return {1, dim * kUnquantizedBits / 8};
  const StagedFormat format = staged_layout(codec, {dim});
  return {format.block_tokens, format.block_bytes};
}

}  // namespace kvlens
