#pragma once

#include "core/measure/tuning/tuner.h"
#include "core/workbench/charts/by_layer.h"

namespace kvlens {

/// What quantizing one side costs in each layer, for each codec of the search.
Chart sensitivity_chart(const Tuning& tuning, Side side);

/// The series of `frontier_chart`, in order.
enum FrontierSeries { kPredicted, kBuiltIn, kChosen, kActive };
/// KL against size. `active` is the active preset's result on the held-out text; it may be null.
Chart frontier_chart(const Focus& focus, const Tuning& tuning, const Quality* active = nullptr);

/// The bits that the active plan spends on each layer's keys and values.
Chart bit_allocation_chart(const Focus& focus, int64_t context, std::span<const LayerIndex> pinned);

}  // namespace kvlens
