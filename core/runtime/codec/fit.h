#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/runtime/codec/codec.h"

namespace kvlens {

/// What calibration freezes for one side of one layer: the arrays of the transforms, and these of
/// the quantizer. Arrays that the codec has no use for are empty; the others list head after head.
struct Fit : TransformFits {
  std::vector<float> scale{};  ///< x = (level − zero point) · scale; as many as `per` says
  std::vector<float> zero_point{};
  std::vector<float> codebook{};  ///< ascending, within the range of an integer code as wide

  /// Of the bits, so that it tells fits apart even if they hold NaN. It may differ between builds.
  size_t digest() const;
  bool operator==(const Fit& other) const;
};

struct FitArray {
  using Member = std::vector<float> Fit::*;  // named, as nvcc garbles this type in a declaration

  std::string_view key;
  Member member;
  /// How many numbers a codec needs in it.
  std::function<int64_t(const Codec&, int heads, int dim)> size;
  ArrayCheck check = nullptr;
};
std::span<const FitArray> fit_arrays();

int scale_count(const Codec& codec, int heads, int dim);

/// Why `fit` cannot serve this codec on a layer of this shape, if it cannot.
std::optional<std::string> fit_error(const Fit& fit, const Codec& codec, int heads, int dim);

}  // namespace kvlens
