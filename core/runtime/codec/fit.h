#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "core/base/tensor.h"
#include "core/runtime/codec/codec.h"
#include "core/runtime/codec/rope.h"

namespace kvlens {

/// The side of a layer that a codec runs on.
struct Site {
  int dim = 0;
  int heads = 1;
  Side side = Side::key;
  DType dtype = DType::float32;  ///< the cache's; some engines compute in it
  Rope rope{};
  int64_t first_position = 0;
};

/// What calibration freezes for one side of one layer. Arrays that the codec has no use for are
/// empty; the others list head after head.
struct Fit {
  std::vector<float> mean{};           ///< by head and channel, before RoPE
  std::vector<float> channel_scale{};  ///< by head and channel
  std::vector<float> channel_order{};  ///< each head's channels, the largest first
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
  int (*size)(const Codec&, int heads, int dim);
};
std::span<const FitArray> fit_arrays();

int scale_count(const Codec& codec, int heads, int dim);

/// Why `fit` cannot serve this codec on a layer of this shape, if it cannot.
std::optional<std::string> fit_fault(const Fit& fit, const Codec& codec, int heads, int dim);

}  // namespace kvlens
