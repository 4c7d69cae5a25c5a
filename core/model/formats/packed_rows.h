#pragma once

#include <cstdint>
#include <string_view>

#include "core/base/tensor.h"

namespace kvlens {

enum class ScaleType { f32, f16, bf16, e4m3, e8m0 };

/// weight = (level - zero - zeros[block]) · scales[block] · tensor_scale, where a format's decoder
/// gives the level. The arrays are bytes, so that they can lie anywhere in a file.
struct Scaling {
  const uint8_t* scales = nullptr;  ///< [blocks of rows, scales_per_row]; null for no scaling
  const uint8_t* zeros = nullptr;   ///< of the same shape, or null
  const uint8_t* groups = nullptr;  ///< int32 [columns]: each column's block, if not in order
  ScaleType type = ScaleType::f32;
  unsigned block_rows = 1;
  unsigned block_columns = 8;  ///< a multiple of 8
  unsigned scales_per_row = 1;
  int zero = 0;
  float tensor_scale = 1;
  bool divides = false;  ///< by the tensor's scale
};

/// A matrix in one of the table's formats, on the host or the GPU. It owns nothing.
struct PackedRows {
  const uint8_t* codes = nullptr;
  size_t format = 0;    ///< its row in the table
  int64_t columns = 0;  ///< a multiple of 8 and of the format's block
  int64_t row_bytes = 0;
  Scaling scaling{};
};

/// Where `count` rows go, densely, in a floating-point type. They are those from `first` on, or
/// those at `ids`.
struct ExpandedRows {
  void* data = nullptr;
  DType dtype = DType::float32;
  int64_t count = 0;
  int64_t first = 0;
  const int64_t* ids = nullptr;
};

/// The row of the table that has this name, which must be there.
size_t format_named(std::string_view name);

/// On all cores.
void expand_on_cpu(const PackedRows& packed, const ExpandedRows& out);

}  // namespace kvlens
