#pragma once

#include "core/measure/tuning/tuner.h"
#include "views/plots/plot.h"

namespace kvlens {

/// One side's cost in each layer, for each codec of the search.
Chart sensitivity_chart(const Tuning& tuning, Side side);

/// The series of `frontier_chart`, in order.
enum FrontierSeries { kPredicted, kBuiltIn, kChosen, kActive };
/// `active` is the active preset's result on the held-out text, and may be null.
Chart frontier_chart(const Tuning& tuning, const Quality* active, int active_index);

/// The bits that a plan spends on each layer's keys and values.
Chart allocation_chart(const Plan& plan, int64_t context, std::span<const int> pinned);

}  // namespace kvlens
