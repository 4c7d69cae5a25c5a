#pragma once

#include <vector>

#include "core/runtime/codec/fit.h"

namespace kvlens {

/// Sets `fit.scale` and `fit.zero_point` as the codec's engine would. Each of `units` holds the
/// transformed values that share one scale; their order may change.
void observe_scales(const Codec& codec, const Site& site, std::vector<std::vector<float>>& units,
                    Fit& fit);

}  // namespace kvlens
