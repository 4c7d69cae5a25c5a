#pragma once

#include "core/runtime/codec/fitted_codec.h"

namespace kvlens {

/// Where a trellis's groups of channels lie in a row, and what their levels are.
struct TrellisGroups {
  /// `kGradedGroup` channels of one head.
  struct Group {
    int bits;
    int first_byte;   ///< within a row
    int first_level;  ///< among `levels`
    float gain;       ///< of a short trellis's `BentLevels`; otherwise 1
    float weight;     ///< of a squared error
  };

  explicit TrellisGroups(const FittedCodec& codec);

  int dim;
  int heads;
  bool is_short;
  int scale_byte;  ///< within a row

  std::vector<Group> groups;  ///< [heads, dim / kGradedGroup]
  std::vector<float> levels;  ///< of each width in use, and then zeros for wide loads
};

/// A trellis codec in the form in which attention reads it, without decoding any vector. For a
/// token at `start + offset`, where `start` is the first position of its block:
///
///   x = R(start) (step · y L  +  centred · R(offset) μ)
///
/// y holds the levels, L inverts all linear transforms, and R is RoPE. So a query is turned back
/// and multiplied by L once for each block. Unless `turns_levels`, R(start) acts on μ alone.
///
/// Channels of x are listed in `order`, in which RoPE's pairs are neighbours.
struct FoldedTrellis : TrellisGroups {
  /// What it supports apart from transforms.
  static Features quantizer_features();
  /// The side whose vectors are mixed, and not only scored, must have no RoPE.
  static bool supports(const FittedCodec& codec, bool is_mixed);
  /// Of all widths in use together.
  static int level_count(const FittedCodec& codec);
  explicit FoldedTrellis(const FittedCodec& codec);
  /// The inverse of `matrix`, which encoding multiplies by: [heads, dim of x, dim of y].
  std::vector<float> encoding_matrix(const FittedCodec& codec) const;

  /// Where the tables of a KV head lie, in a view of the codec; see `FittedCodec::from`.
  static int table_head(const FittedCodec& codec, int kv_head) {
    return codec.fitted_heads == 0 ? 0 : codec.stages.first_head + kv_head;
  }

  int block;  ///< tokens
  bool has_rope;
  bool turns_levels;

  std::vector<int> order;          ///< [dim]
  std::vector<float> frequencies;  ///< [dim / 2]; 0 for channels without RoPE
  std::vector<float> matrix;       ///< L: [heads, dim of y, dim of x]
  std::vector<float> mean;         ///< μ: [heads, dim]
  /// [block, dim]: cos θ − 1 and sin θ, for each offset and pair. Large means lie in pairs that
  /// turn slowly, so without the 1, these can be rounded to 16 bits.
  std::vector<float> turns;
};

/// A RoPE pair of a query.
struct QueryPair {
  float x;
  float y;

  KVLENS_PORTABLE QueryPair turned_back(CosSin by) const {
    return {x * by.cos + y * by.sin, y * by.cos - x * by.sin};
  }
  /// (a, b), such that this · R(θ) μ = a cos θ + b sin θ.
  KVLENS_PORTABLE QueryPair on_mean(float mean_x, float mean_y) const {
    return {x * mean_x + y * mean_y, y * mean_x - x * mean_y};
  }
};

}  // namespace kvlens
