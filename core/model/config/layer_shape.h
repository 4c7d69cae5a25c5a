#pragma once

#include "core/base/model_shape.h"
#include "core/model/config/layer_kinds.h"

namespace kvlens {

/// The heads, window and scores of a layer that attends.
LayerShape read_layer_shape(const TextConfig& config, LayerIndex index, LayerKind kind);

}  // namespace kvlens
