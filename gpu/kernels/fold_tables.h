#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <bit>

#include "core/runtime/codec/folded_trellis.h"
#include "gpu/kernels/table_words.h"

namespace kvlens::gpu {

/// The one size of MLA's latent and RoPE key.
constexpr int kLatentDim = 512;
constexpr int kRopeKeyDim = 64;

/// Which of a tile's 16 tokens is this row of a tensor core's product. The order makes the tokens
/// whose values lane 4g + t reads t, t + 4, t + 8 and t + 12, which spreads the reads over the
/// banks.
KVLENS_PORTABLE int token_of_row(int row) { return row % 8 / 2 + row % 2 * 4 + row / 8 * 8; }

/// The head size of the kernel that scores a trellis.
inline int padded_dim(int dim) { return static_cast<int>(std::bit_ceil(std::max(dim, 64) + 0U)); }

/// Calls `use` with such a size as a compile-time constant.
template <int Dim = 64, typename Use>
auto with_padded_dim(int dim, Use use) {
  if constexpr (Dim < kLatentDim) {
    if (dim > Dim) return with_padded_dim<2 * Dim>(dim, use);
  }
  return use(std::integral_constant<int, Dim>());
}

/// Never zero.
float largest_magnitude(std::span<const float> numbers);

/// A `FoldedTrellis` in device memory, with zeros up to its `padded_dim`. Its matrices are float16
/// fragments for tensor cores: [tiles of 16 rows, dim / 16, lane].
struct FoldTables {
  int block = 0;
  bool has_rope = false;
  bool turns_levels = false;
  int scale_byte = 0;
  int head_step = 0;  ///< 0 if all heads have the same tables

  const uint4* turns = nullptr;
  const uint4* matrices = nullptr;  ///< [heads]
  const float* means = nullptr;     ///< [heads, 2, dim]: as they are, and turned on by 16 tokens
  /// [heads]: what the matrix and the mean were divided by, to suit float16.
  const float2* scales = nullptr;
  const float* frequencies = nullptr;
  const int* order = nullptr;
  const FoldedTrellis::Group* groups = nullptr;
  const float* levels = nullptr;
};

class FoldWords : public TableWords {
 public:
  explicit FoldWords(const FoldedTrellis& folded);

  /// For a view of the codec, and a copy of the words at `start`.
  FoldTables tables(const FittedCodec& codec, const uint32_t* start) const;

 private:
  FoldTables numbers_;
  size_t turns_, matrices_, means_, scales_, frequencies_, order_, groups_, levels_;
};

}  // namespace kvlens::gpu
