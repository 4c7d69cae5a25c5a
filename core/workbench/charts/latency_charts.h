#pragma once

// Times that are measured with KV Lens's own kernels.

#include "core/deploy/timing/latency.h"
#include "core/workbench/charts/by_layer.h"

namespace kvlens {

/// One layer's time under each preset, with the active one's bandwidth limit and estimate.
Chart latency_curve_chart(const Focus& focus, const Latency& latency, Operation operation);
/// Each layer's share of the active preset's attention time.
Chart latency_share_chart(const Focus& focus, const Latency& latency);

}  // namespace kvlens
