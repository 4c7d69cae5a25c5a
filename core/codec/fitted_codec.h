#pragma once

#include <vector>

#include "core/codec/codebook.h"
#include "core/codec/codec.h"
#include "core/codec/vector_format.h"

namespace kvlens {

/// A lossy codec with everything frozen that a backend needs to run it on one layer's side.
struct FittedCodec {
  FittedCodec(const Codec& codec, int dim);

  VectorFormat format;
  int vector_bytes;
  std::vector<float> signs;            ///< 1 or -1 for each channel; empty without a seed
  const Codebook* codebook = nullptr;  ///< for `Code::lloyd_max`
};

}  // namespace kvlens
