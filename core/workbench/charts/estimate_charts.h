#pragma once

// Memory and time on a GPU that need not be at hand.

#include "core/deploy/cost/outlook.h"
#include "core/workbench/charts/by_layer.h"

namespace kvlens {

// A line over the context lengths for each plan.
Chart cache_size_chart(const Outlook& outlook);
Chart decode_estimate_chart(const Outlook& outlook);
Chart prefill_estimate_chart(const Outlook& outlook);

/// The active preset's decode attention in each layer.
Chart layer_estimate_chart(const Focus& focus, const Outlook& outlook);

}  // namespace kvlens
