#pragma once

#include "core/measure/advice/advice.h"
#include "core/workbench/display/chart.h"

namespace kvlens {

/// Each candidate's KL against its capacity, with the goal and the yardsticks.
Chart advice_chart(const Advice& advice);

}  // namespace kvlens
