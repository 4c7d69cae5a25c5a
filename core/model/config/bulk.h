#pragma once

#include "core/base/model_shape.h"
#include "core/model/config/text_config.h"

namespace kvlens {

/// Counts matrices, which are nearly all of the weights. Unquantized numbers take 16 bits.
Bulk read_bulk(const TextConfig& config, const ModelShape& shape);

}  // namespace kvlens
