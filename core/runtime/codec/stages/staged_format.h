#pragma once

// The files of this folder define every codec once, and both backends compile them. The common
// codecs also have fused kernels, which the tests hold to this definition.

#include "core/base/attention.h"
#include "core/base/tensor.h"
#include "core/runtime/codec/stages/rule_traits.h"
#include "core/runtime/codec/vector_format.h"

namespace kvlens {

/// Where an array starts among a fitted codec's tables.
using TableOffset = int32_t;
constexpr TableOffset kNoTable = -1;

/// Channels that are coded together. Only a split codec has two such parts.
struct Part {
  VectorFormat format;  ///< its bits leave out QJL's
  int first_channel = 0;
  int group = 0;
  int groups = 0;
  int first_byte = 0;  ///< within a row
  int qjl_byte = 0;
  float inverse_gain = 1;  ///< of the Hadamard butterflies

  // An integer level is stored plus `bias`, in two's complement if there is a `sign_bit`.
  int32_t bias = 0;
  int32_t sign_bit = 0;
  float clip_below = 0;  ///< scaled values beyond these would need a level that there is not
  float clip_above = 0;

  TableOffset rotation = kNoTable;    ///< a matrix, then its transpose
  TableOffset projection = kNoTable;  ///< QJL's, likewise
  TableOffset levels = kNoTable;      ///< ascending, then the midpoints between them
  TableOffset grid = kNoTable;        ///< a `LookupGrid`'s boundaries, levels and codes
  int grid_cells = 0;
  float grid_gain = 0;
};

/// A fitted codec as the plain numbers that kernels need. A row holds one token's bytes. A block is
/// one row, or for a group over tokens the group's rows and then each channel's scale.
struct StagedFormat {
  RuleTraits rule;
  DType arithmetic = DType::float32;
  int dim = 0;
  int part_count = 0;
  Part parts[2];
  int outliers = 0;
  int outlier_byte = 0;
  int row_bytes = 0;
  int block_tokens = 1;
  int block_bytes = 0;
  bool groups_tokens = false;
  bool static_scale = false;
  bool has_zero_points = false;  ///< static ones
  bool scales_channels = false;  ///< each channel has a scale of its own
  bool fixed_scale = false;      ///< as `Codec::has_fixed_scale`
  bool before_rope = false;
  bool optional_centre =
      false;  ///< the sign of the stored scale says that a vector was not centred

  // As in `Rope`.
  int rope_pairs = 0;
  bool adjacent_pairs = false;
  TableOffset frequencies = kNoTable;
  TableOffset signs = kNoTable;
  // By head and channel:
  TableOffset mean = kNoTable;
  TableOffset channel_scale = kNoTable;
  TableOffset channel_order = kNoTable;
  TableOffset step = kNoTable;
  TableOffset encoding_factor = kNoTable;  ///< the step, or its reciprocal if the rule multiplies
  TableOffset zero_point = kNoTable;

  // Where a tensor's first head and token lie in the layer.
  int first_head = 0;
  int64_t first_position = 0;
  // For a pool of pages: the position at which each page starts, on the backend's device.
  const int64_t* page_starts = nullptr;
  int page_tokens = 0;

  KVLENS_PORTABLE int64_t position_of(int64_t token) const {
    if (page_starts == nullptr) return first_position + token;
    return first_position + page_starts[token / page_tokens] + token % page_tokens;
  }
};

/// A format and its tables, as one head uses them.
struct HeadFormat {
  const StagedFormat& format;
  const float* tables;
  int64_t head = 0;

  /// This head's row of a table that has one for each.
  KVLENS_PORTABLE const float* of_head(TableOffset table) const {
    return tables + table + (format.first_head + head) * format.dim;
  }
};

/// An outlier is an fp16 value and then its channel.
KVLENS_PORTABLE int outlier_bytes(int dim) { return dim > 256 ? 4 : 3; }

/// Where a group's scale lies, counted from the start of its part.
KVLENS_PORTABLE int scale_byte(const RuleTraits& rule, const Part& part, int group) {
  return rule.ggml_blocks
             ? group * (rule.scale_bytes + code_bytes(kGgmlBlock, part.format.bits))
             : code_bytes(part.format.dim, part.format.bits) + group * rule.scale_bytes;
}

}  // namespace kvlens
