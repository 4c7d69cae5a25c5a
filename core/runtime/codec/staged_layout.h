#pragma once

#include "core/runtime/codec/fit.h"
#include "core/runtime/codec/stages/staged_format.h"

namespace kvlens {

/// A lossy codec's parts and bytes at a site. It refers to no table yet.
StagedFormat staged_layout(const Codec& codec, const Site& site);

/// The smallest piece of a head that a codec encodes: one token, or one group of them.
struct BlockSize {
  int tokens;
  int bytes;

  double bytes_per_token() const { return static_cast<double>(bytes) / tokens; }
};
BlockSize block_size(const Codec& codec, int dim);

/// Of an integer or float code: 127 for int8, 448 for E4M3.
float highest_level(const Codec& codec);

}  // namespace kvlens
