#pragma once

// Charts and maps as they are shown away from the window, where nothing around them explains them.

#include "core/workbench/display/chart.h"
#include "core/workbench/display/map.h"

namespace kvlens {

/// It names its presets and its place, and has no selection and no hint.
Chart standalone(Chart chart);
/// Likewise, and it has its own colour bar and legend.
Map standalone(Map map);

}  // namespace kvlens
