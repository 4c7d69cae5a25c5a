#pragma once

#include "core/base/layer_index.h"
#include "core/model/config/text_config.h"

namespace kvlens {

/// A layer of the last two kinds has no mixer.
enum class LayerKind { full, sliding, chunked, recurrent, mlp, experts };

constexpr bool attends(LayerKind kind) { return kind <= LayerKind::chunked; }

/// Whether Llama 4's `no_rope_layers` marks it with 1, as a layer that does have RoPE.
bool is_rope_layer(const TextConfig& config, LayerIndex layer);

/// What a config makes of each layer.
ByLayer<LayerKind> layer_kinds(const TextConfig& config);

}  // namespace kvlens
