#pragma once

// The files of this folder are the general path: they run any codec, one stage after another, and
// both backends compile them. Common codecs also have fused kernels, which tests compare with it.

#include "core/base/attention.h"
#include "core/base/tensor.h"
#include "core/runtime/codec/format/byte_layout.h"
#include "core/runtime/codec/format/rule_traits.h"
#include "core/runtime/codec/transforms/transforms.h"

namespace kvlens {

/// Half a step beyond E4M3's largest number.
constexpr float kClipsE4m3 = 464;

/// Channels that are coded together: their bytes, and their levels. Wider channels are a part
/// apart.
struct Part : PartLayout {
  Code code = Code::none;
  ScaleRule scale = ScaleRule::none;
  bool norm_correction = false;
  bool four_over_six = false;

  float lowest_level = 0;  ///< the range of an integer or float code
  float highest_level = 0;
  // An integer level is stored plus `bias`, in two's complement if there is a `sign_bit`.
  int32_t bias = 0;
  int32_t sign_bit = 0;
  float clip_below = 0;  ///< a scaled value beyond these counts as clipped
  float clip_above = 0;

  TableOffset projection = kNoTable;  ///< QJL's S, which is [dim, dim], row-major; Sᵀ follows it
  TableOffset levels = kNoTable;      ///< ascending, then the midpoints between them
  TableOffset grid = kNoTable;        ///< a `LookupGrid`'s boundaries, levels and codes
  int grid_cells = 0;
  float grid_gain = 0;
};

/// What each head has for each of its groups of `kGradedGroup` channels: tables of [heads, groups].
struct Grades {
  TableOffset bits = kNoTable;  ///< none unless the codec is graded
  TableOffset first_byte = kNoTable;
  TableOffset first_level = kNoTable;  ///< among the part's levels, which has those of every width
  TableOffset weight = kNoTable;       ///< of a squared error
};

/// A fitted codec as the plain numbers that kernels take as a parameter.
struct StagedFormat {
  int dim = 0;
  RuleTraits rule;
  DType arithmetic = DType::float32;
  int part_count = 0;
  Part parts[2];
  BlockLayout block;
  bool groups_tokens = false;
  bool static_scale = false;
  bool scales_channels = false;  ///< each channel has a scale of its own
  bool fixed_scale = false;      ///< as `Codec::has_fixed_scale`
  // Static scales, each [heads, dim]:
  TableOffset step = kNoTable;
  TableOffset encoding_factor = kNoTable;  ///< the step, or its reciprocal if the rule multiplies
  TableOffset zero_point = kNoTable;

  TransformTables transforms;
  RopeTable rope;  ///< empty unless a transform needs it
  Grades grades;
  int clipped_values = 0;  ///< so many of a vector's largest magnitudes are cut to the next one

  // Where a tensor's first head and token lie in the layer.
  int first_head = 0;
  int64_t first_position = 0;
  // For a pool of pages: the position at which each page starts, on the backend's device.
  const int64_t* page_starts = nullptr;
  int page_tokens = 0;

  KVLENS_PORTABLE int64_t position_of(int64_t token) const {
    if (page_starts == nullptr) return first_position + token;
    // A GPU takes four times as long to divide in 64 bits.
    const auto own = static_cast<uint32_t>(token);
    const auto page = static_cast<uint32_t>(page_tokens);
    return first_position + page_starts[own / page] + own % page;
  }
};

/// A format and its tables, as one head uses them.
struct HeadFormat {
  const StagedFormat& format;
  const float* tables;
  int64_t head = 0;

  /// This head's row of a table that is [heads, dim].
  KVLENS_PORTABLE const float* of_head(TableOffset table) const {
    return tables + table + (format.first_head + head) * format.dim;
  }

  KVLENS_PORTABLE bool is_graded() const { return format.grades.bits != kNoTable; }
  /// This head's entry for a channel, in one of the `Grades`.
  KVLENS_PORTABLE float grade(TableOffset table, int channel) const {
    return tables[table + (format.first_head + head) * ceil_div(format.dim, kGradedGroup) +
                  channel / kGradedGroup];
  }
  KVLENS_PORTABLE int bits_at(const Part& part, int channel) const {
    return is_graded() ? static_cast<int>(grade(format.grades.bits, channel)) : part.bits;
  }
  KVLENS_PORTABLE const float* levels_at(const Part& part, int channel) const {
    return tables + part.levels +
           (is_graded() ? static_cast<int>(grade(format.grades.first_level, channel)) : 0);
  }
  KVLENS_PORTABLE float weight_at(int channel) const {
    return is_graded() ? grade(format.grades.weight, channel) : 1;
  }
};

}  // namespace kvlens
