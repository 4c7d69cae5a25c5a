#pragma once

// Charts and maps as HTML figures: a title, a legend and an SVG. One with a placeholder gives
// nothing. They take their text colour from the page, so they suit light and dark.

#include "core/workbench/display/chart.h"
#include "core/workbench/display/map.h"

namespace kvlens {

std::string svg_figure(const Chart& chart);
std::string svg_figure(const Map& map);

}  // namespace kvlens
