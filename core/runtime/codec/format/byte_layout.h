#pragma once

// The one description of a codec's bytes. Sizes, the CPU kernels and the CUDA kernels all read it.
//
//   block   = row × block_tokens, then a scale for each channel if the codec groups tokens
//   row     = part × (1 or 2), then outliers          (one token of one head)
//   part    = codes, then a scale for each group      (or for ggml: (scale, codes) × groups)
//             then, with QJL, a sign bit for each channel and the residual's fp16 norm
//   outlier = an fp16 value, then its channel
//
// Graded codes are one stream for each group of channels. They start with the row, and the part
// starts later by the bytes of any half bit. A short trellis has bit planes in place of each
// group's stream.

#include "core/base/portable.h"
#include "core/runtime/codec/format/quantizer_kinds.h"

namespace kvlens {

/// The values in one of ggml's blocks.
constexpr int kGgmlBlock = 32;
/// Of a codec that groups tokens: a 16-bit step, then a 16-bit minimum or zero point.
constexpr int kChannelScaleBytes = 4;
/// The channels that share a width, where a graded basis gives them different ones.
constexpr int kGradedGroup = 16;

/// KVarN's values have a step for each channel, and no minimum.
KVLENS_PORTABLE constexpr int channel_scale_bytes(ScaleRule rule) {
  return rule == ScaleRule::kvarn_value ? 2 : kChannelScaleBytes;
}

KVLENS_PORTABLE constexpr int code_bytes(int count, int bits) { return ceil_div(count * bits, 8); }

/// How a scale rule stores its scales.
struct ScaleStorage {
  int bytes = 0;             ///< for each group
  int group = 0;             ///< channels that share a scale, if the rule fixes that
  bool ggml_blocks = false;  ///< each scale comes just before its own codes

  bool operator==(const ScaleStorage&) const = default;
};

KVLENS_PORTABLE constexpr ScaleStorage storage_of(ScaleRule rule) {
  switch (rule) {
    case ScaleRule::norm:
    case ScaleRule::best_fit:
    case ScaleRule::unbiased:
    case ScaleRule::kvarn_key:
    case ScaleRule::octave:
    case ScaleRule::llm_compressor_abs_max:
    case ScaleRule::fastdeploy_abs_max: return {2};
    case ScaleRule::min_max:
    case ScaleRule::abs_max:
    case ScaleRule::range:
    case ScaleRule::kvtuner:
    case ScaleRule::kvarn_value:
    case ScaleRule::vllm_zero_point: return {4};
    case ScaleRule::ggml_abs_max:
    case ScaleRule::ggml_signed_max: return {2, kGgmlBlock, true};
    case ScaleRule::ggml_min_max: return {4, kGgmlBlock, true};
    case ScaleRule::ggml_exponent: return {1, kGgmlBlock, true};
    case ScaleRule::mx_exponent:
    case ScaleRule::ceil_exponent:
    case ScaleRule::nearest_exponent: return {1, 32};
    case ScaleRule::nvfp4:
    case ScaleRule::nvfp4_unit:
    case ScaleRule::e4m3_block:
    case ScaleRule::sglang_exponent: return {1, 16};
    case ScaleRule::deepseek_exponent: return {4, 128};
    case ScaleRule::none:
    case ScaleRule::calibrated:
    case ScaleRule::transformers_calibrated:
    case ScaleRule::fastdeploy_calibrated: break;
  }
  return {};
}

/// The bytes of channels that are coded together. Offsets count from the start of the part.
struct PartLayout {
  constexpr PartLayout() = default;
  /// `group_size` channels share a scale, unless the rule fixes that; 0 means all of them.
  KVLENS_PORTABLE constexpr PartLayout(ScaleRule rule, int dim, int bits, int group_size = 0)
      : scales(storage_of(rule)),
        dim(dim),
        bits(bits),
        group(scales.group > 0 ? scales.group
              : group_size > 0 ? group_size
                               : dim),
        groups(ceil_div(dim, group)) {}

  KVLENS_PORTABLE constexpr int channels_in(int index) const {
    const int left = dim - index * group;
    return left < group ? left : group;
  }
  KVLENS_PORTABLE constexpr int scale_offset(int index) const {
    return scales.ggml_blocks ? index * (scales.bytes + code_bytes(kGgmlBlock, bits))
                              : code_bytes(dim, bits) + index * scales.bytes;
  }
  /// Of the codes of one of ggml's blocks. Any other part starts with all of its codes.
  KVLENS_PORTABLE constexpr int ggml_codes_offset(int index) const {
    return scale_offset(index) + scales.bytes;
  }
  KVLENS_PORTABLE constexpr int qjl_signs_offset() const { return scale_offset(groups); }
  KVLENS_PORTABLE constexpr int qjl_norm_offset() const {
    return qjl_signs_offset() + code_bytes(dim, 1);
  }
  KVLENS_PORTABLE constexpr int bytes() const {
    return has_qjl ? qjl_norm_offset() + 2 : scale_offset(groups);
  }

  ScaleStorage scales;
  int dim = 0;
  int bits = 0;    ///< of each code, without QJL's sign
  int group = 0;   ///< channels that share a scale
  int groups = 0;  ///< 0 if the scales are static, or are stored with the block
  bool has_qjl = false;
  int first_channel = 0;  ///< within the vector
  int first_byte = 0;     ///< within the row
};

/// The bytes of the smallest piece of a head that is encoded at once.
struct BlockLayout {
  constexpr BlockLayout() = default;
  /// `part_bytes` is the size of a row's parts. A `token_group` of 0 means none.
  constexpr BlockLayout(int dim, int part_bytes, int outliers, int token_group,
                        int bytes_per_channel)
      : outliers(outliers),
        outlier_bytes(dim > 256 ? 4 : 3),
        first_outlier_byte(part_bytes),
        row_bytes(outlier_offset(outliers)),
        tokens(token_group > 0 ? token_group : 1),
        bytes(channel_scales_offset() + (token_group > 0 ? dim * bytes_per_channel : 0)) {}

  /// Within a row.
  KVLENS_PORTABLE constexpr int outlier_offset(int index) const {
    return first_outlier_byte + index * outlier_bytes;
  }
  KVLENS_PORTABLE constexpr int row_offset(int token) const { return token * row_bytes; }
  KVLENS_PORTABLE constexpr int channel_scales_offset() const { return row_offset(tokens); }

  int outliers = 0;
  int outlier_bytes = 0;
  int first_outlier_byte = 0;
  int row_bytes = 0;
  int tokens = 1;
  int bytes = 0;
};

}  // namespace kvlens
