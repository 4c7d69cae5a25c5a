#pragma once

#include "gpu/kernels/fold_tables.h"

namespace kvlens::gpu {

/// A RoPE pair of one head.
struct alignas(16) ChannelPair {
  float mean[2];
  float frequency;
  uint32_t channels;  ///< in 16 bits each
};

/// What the kernels in coding/ need of a short trellis, in device memory.
///
/// A vector has a thread for each group of its `padded_dim`, and thread i of n holds the pairs i,
/// i + n, and so on. After the transforms it holds group i.
struct CodingTables {
  int dim = 0;  ///< padded
  int block = 0;
  bool has_rope = false;
  bool turns_levels = false;
  int head_step = 0;    ///< 0 if all heads have the same tables
  int matrix_step = 0;  ///< 0 if they have the same matrices

  /// [heads, 2]: the transforms, and their inverse. Each is the left operand for tensor cores,
  /// [16 rows, 16 columns, lane], as float16 and then once more with what that rounded away.
  const uint4* matrices = nullptr;
  const float* scales = nullptr;       ///< what each was divided by
  const ChannelPair* pairs = nullptr;  ///< [heads, dim / 2]
  const TrellisGroups::Group* groups = nullptr;
  int scale_byte = 0;
};

/// The part of those that comes from the transforms, and so serves every width.
class CodingWords : public TableWords {
 public:
  static bool supports(const FittedCodec& codec);
  explicit CodingWords(const FittedCodec& codec);

  /// For a copy of the words at `start`. It lacks the `groups` and the `scale_byte`.
  CodingTables tables(const uint32_t* start) const;

 private:
  CodingTables numbers_;
  size_t matrices_, scales_, pairs_;
};

}  // namespace kvlens::gpu
