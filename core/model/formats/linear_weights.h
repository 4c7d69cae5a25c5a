#pragma once

#include <array>
#include <optional>

#include "core/base/safetensors.h"
#include "core/model/formats/packed_rows.h"

namespace kvlens {

/// How a tensor holds a matrix's codes.
enum class Packing {
  by_row,     ///< [outputs, a row's items]
  by_column,  ///< [a row's items, outputs], as GPTQ and GPT-2 have it
  awq,        ///< int32 [inputs, outputs / 8], with the even outputs in the low half
  row_pairs   ///< ModelOpt's INT4: bytes [outputs / 2, inputs], each two signed codes
};

/// How a tensor holds the zero points.
enum class ZeroPacking {
  plain,               ///< signed, and laid out as the scales are
  compressed_tensors,  ///< int32 [the words of all outputs' codes, groups]
  gptq_v2,             ///< int32 [groups, the words of all outputs' codes]
  gptq_v1,             ///< likewise, each less 1
  awq                  ///< as AWQ's codes
};

/// weight = (code - zero point) · scale · tensor scale, with a scale for each block of the matrix.
struct Scales {
  StoredTensor values;           ///< [blocks of outputs, blocks of inputs], unless `by_column`
  std::array<int64_t, 2> block;  ///< outputs, inputs
  bool by_column = false;
  int zero = 0;  ///< the code that stands for 0, which plain zero points add to
  std::optional<StoredTensor> zeros{};
  ZeroPacking zero_packing = ZeroPacking::plain;
  std::optional<StoredTensor> groups{};  ///< int32 [inputs]: the block of each, or all -1
  std::optional<StoredTensor> tensor_scale{};
  bool divides = false;  ///< by the tensor scale
};

/// Throws `InputError` for a type that scales cannot have. A byte is a power of two.
ScaleType scale_type_of(const StoredTensor& scales);

/// y = (x · input_scales) Wᵀ + b, where W is [outputs, inputs]. No tensor has been read.
struct LinearWeights {
  StoredTensor weight;
  std::string format{};  ///< of the codes, as format_table.h names it
  int64_t outputs = 0;
  int64_t inputs = 0;
  Packing packing = Packing::by_row;
  std::optional<Scales> scales{};
  std::optional<StoredTensor> input_scales{};  ///< [inputs]
  std::optional<StoredTensor> bias{};
  int rounded_bits =
      0;  ///< with 8 or 4, W is rounded as it is loaded, as Q8_0 or Q4_0 would store it

  /// Whether `weight` is F32, F16 or BF16, and needs no scales.
  bool is_plain() const { return !scales && is_float_type(format); }
  static bool is_float_type(std::string_view type) {
    return type == "F32" || type == "F16" || type == "BF16";
  }
};

/// One of the matrices that each tensor stacks along its first axis. A tensor whose first axis has
/// one entry serves them all.
LinearWeights entry_of(LinearWeights stack, int64_t index);

}  // namespace kvlens
