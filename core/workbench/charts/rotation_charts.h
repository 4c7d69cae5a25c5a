#pragma once

// What a rotation does to the selected head, and what it gains in every head.

#include "core/measure/errors/rotation_effect.h"
#include "core/workbench/charts/by_layer.h"

namespace kvlens {

/// What a reader must know to read the charts; may be empty.
std::string rotation_note(const Focus& focus);

/// Token × channel, before and after, on one colour scale.
std::array<Map, 2> magnitude_maps(const Focus& focus, const RotationEffect& effect);
Chart channel_rms_chart(const Focus& focus, const RotationEffect& effect);
Chart value_distribution_chart(const Focus& focus, const RotationEffect& effect);

/// The change in error from a plain Hadamard, and from one with random signs, on one colour scale.
std::array<Map, 2> rotation_gain_maps(const Focus& focus, const RotationTrials& trials);

}  // namespace kvlens
