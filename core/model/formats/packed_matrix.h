#pragma once

#include "core/model/formats/linear_weights.h"

namespace kvlens {

/// A matrix on the host, in the one layout that the decoders read, whichever tool has packed it.
/// What its file has in that layout is only mapped. Rows are padded to a multiple of 8 numbers.
class PackedMatrix {
 public:
  /// The codes, the scales, the zero points and the groups. All but the first may be empty.
  using Arrays = std::array<SharedBytes, 4>;
  using Addresses = std::array<const uint8_t*, 4>;

  /// Throws `InputError` for groups or zero points that are out of range.
  explicit PackedMatrix(const LinearWeights& stored);
  /// At least the size of its arrays, known without reading them.
  static int64_t bytes_for(const LinearWeights& stored);

  const Arrays& arrays() const { return arrays_; }
  /// Valid while this lives.
  PackedRows rows() const;
  /// For copies of the arrays.
  PackedRows rows_at(const Addresses& addresses) const;

 private:
  void read_scales(const LinearWeights& stored);

  Arrays arrays_;
  PackedRows rows_;  // without its addresses
};

}  // namespace kvlens
