#pragma once

// How well a codec's levels fit the selected head.

#include "core/measure/errors/code_usage.h"
#include "core/workbench/display/chart.h"
#include "core/workbench/display/focus.h"

namespace kvlens {

/// The codes used, their entropy, and what is clipped or flushed, in a line.
std::string code_usage_summary(const CodeUsage& usage);
/// What a reader must know to read the charts; may be empty.
std::string code_usage_note(const Focus& focus, const CodeUsage& usage);

/// The values as the quantizer gets them, under its levels.
Chart value_histogram_chart(const Focus& focus, const CodeUsage& usage, Axis::Scale y_scale);
/// Each code's share of the values and of the error.
Chart code_usage_chart(const Focus& focus, const CodeUsage& usage, Axis::Scale y_scale);

}  // namespace kvlens
