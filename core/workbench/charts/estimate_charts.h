#pragma once

// Memory and time on a GPU that need not be at hand.

#include "core/deploy/cost/estimate_curves.h"
#include "core/workbench/charts/by_layer.h"

namespace kvlens {

// A line over the context lengths for each plan.
Chart cache_size_chart(const Focus& focus, const EstimateCurves& curves);
Chart decode_estimate_chart(const Focus& focus, const EstimateCurves& curves);
Chart prefill_estimate_chart(const Focus& focus, const EstimateCurves& curves);

/// The active preset's decode attention in each layer.
Chart layer_estimate_chart(const Focus& focus, const EstimateCurves& curves);

}  // namespace kvlens
