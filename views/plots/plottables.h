#pragma once

#include "core/workbench/display/chart.h"

class QCustomPlot;

namespace kvlens {

/// Adds the graphs or bars that draw a series. The axes must have their ranges.
void add_plottables(QCustomPlot& plot, const Series& series);

}  // namespace kvlens
