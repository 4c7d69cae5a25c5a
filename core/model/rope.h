#pragma once

#include <vector>

#include "core/base/json.h"

namespace kvlens {

/// The angle per token of each channel pair (i, i + dim/2), from a config of transformers 4 or 5.
std::vector<float> rope_frequencies(const Json& config, int dim, int64_t context);

}  // namespace kvlens
