#pragma once

#include "core/runtime/codec/stages/staged_format.h"

namespace kvlens::stages {

constexpr int kTrellisStates = 8;
constexpr int kTrellisSubsets = 4;

/// One team's scratch memory, with the format and tables that it works from.
struct Workspace : HeadFormat {
  /// A bound on `size`, for a codec that does not group tokens.
  static constexpr int kMaxUngroupedSize = 12 * kMaxHeadDim;

  /// In floats.
  KVLENS_PORTABLE static int size(const StagedFormat& format) {
    return trellis_size(format) + 3 * tile_tokens(format) +
           (format.groups_tokens ? 7 : 4) * padded(format) + padded(format) / 4 +
           ceil_div(format.block.row_bytes, 4);
  }

  KVLENS_PORTABLE Workspace(const StagedFormat& format, const float* tables, float* memory)
      : HeadFormat{format, tables},
        path_costs(memory),
        subset_costs(memory + 2 * kTrellisStates),
        token_scales(memory + trellis_size(format)),
        values(token_scales + 3 * tile_tokens(format)),
        scaled(values + padded(format)),
        decoded(scaled + padded(format)),
        spare(decoded + padded(format)),
        low(spare + padded(format)),
        high(low + (format.groups_tokens ? padded(format) : 0)),
        channel_scales(reinterpret_cast<uint8_t*>(high + (high - low))),
        codes(channel_scales + kChannelScaleBytes * (high - low)),
        row(codes + padded(format)) {}

  KVLENS_PORTABLE TransformContext transform_context(bool flag = false) const {
    return {tables, format.rope, format.dim, format.first_head + head, position, spare, flag};
  }

  float* path_costs;    ///< of a trellis's states, before and after a channel
  float* subset_costs;  ///< each channel's squared error in each subset
  float* token_scales;  ///< of KVarN's tile; then the trial scales, and the tokens' deviations
  float* values;        ///< what the transforms leave for the quantizer
  float* scaled;        ///< in the units of the levels
  float* decoded;
  float* spare;
  float* low;               ///< each channel's minimum over a group of tokens, and then its shift
  float* high;              ///< its maximum, and then its step
  uint8_t* channel_scales;  ///< with `row`, where a sweep keeps the bytes that it does not write
  uint8_t* codes;
  uint8_t* row;
  int64_t position = 0;
  int place_in_block = 0;

 private:
  KVLENS_PORTABLE static int trellis_size(const StagedFormat& format) {
    if (!is_trellis(format.parts[0].code)) return 0;
    return 2 * kTrellisStates + kTrellisSubsets * padded(format);
  }
  KVLENS_PORTABLE static int tile_tokens(const StagedFormat& format) {
    return is_kvarn(format.parts[0].scale) ? format.block.tokens : 0;
  }
  KVLENS_PORTABLE static int padded(const StagedFormat& format) {
    return ceil_div(format.dim, kGgmlBlock) * kGgmlBlock;
  }
};

}  // namespace kvlens::stages
