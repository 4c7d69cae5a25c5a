#pragma once

#include "core/base/model_shape.h"
#include "core/model/config/text_config.h"

namespace kvlens {

/// Nothing for a layer that attends to all the tokens in its window, and to no others.
std::optional<SparseCache> read_sparse_cache(const TextConfig& config, LayerIndex layer);

}  // namespace kvlens
