#pragma once

#include "core/plan/preset/plan.h"

namespace kvlens {

/// The plan's saved fits, for other codecs. A symmetric static scale says what range was observed,
/// so it carries over to any other such scale that is shared no more widely. Other fits carry over
/// only to their own codec.
std::vector<SharedCalibration> carried_over(const Plan& plan, const BySide<Codec>& codecs);

/// The keys' and the values' calibrations, of one scale a layer, each with the larger of the two.
std::vector<SharedCalibration> with_shared_scales(std::span<const SharedCalibration> sides);

}  // namespace kvlens
