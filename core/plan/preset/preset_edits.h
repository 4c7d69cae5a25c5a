#pragma once

// Edits made by pointing at layers. Each leaves as much as it can of what the person wrote.

#include <span>

#include "core/plan/preset/preset.h"

namespace kvlens {

/// `layers` are ascending indices. An entry that still names other layers is respelled as those.
Preset with_ignored(Preset preset, const ModelShape& shape, std::span<const LayerIndex> layers,
                    bool ignored);

/// For every layer, so it also ends that side's overrides.
Preset with_codec(Preset preset, Side side, const Codec& codec);
Preset with_codec(Preset preset, Side side, const Codec& codec, const ModelShape& shape,
                  std::span<const LayerIndex> layers);

/// For one KV head of a layer that has a cache.
Preset with_head_codec(Preset preset, Side side, const Codec& codec, const ModelShape& shape,
                       LayerIndex layer, int kv_head);

Preset with_arithmetic(Preset preset, Arithmetic arithmetic);
Preset with_arithmetic(Preset preset, Arithmetic arithmetic, const ModelShape& shape,
                       std::span<const LayerIndex> layers);

/// For every codec that has a static scale. A percentile alone also picks its observer.
Preset with_observer(Preset preset, std::optional<Observer> observer,
                     std::optional<double> percentile);

}  // namespace kvlens
