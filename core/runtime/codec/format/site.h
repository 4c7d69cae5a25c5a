#pragma once

#include "core/base/model_shape.h"
#include "core/base/tensor.h"
#include "core/runtime/codec/format/rope.h"

namespace kvlens {

/// Where a codec runs: the keys or the values of one layer.
struct Site {
  int dim = 0;
  int heads = 1;
  Side side = Side::key;
  DType dtype = DType::float32;  ///< the cache's; some engines compute in it
  Rope rope{};
  int64_t first_position = 0;
};

}  // namespace kvlens
