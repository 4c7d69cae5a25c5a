#pragma once

#include "core/workbench/display/chart.h"
#include "core/workbench/display/label_placement.h"

namespace kvlens {

/// An infinite value has no place on the axis, so it gets a cross this far below the frame's top.
constexpr double kOverflowInset = 6;

/// How the window or the report draws a chart.
struct ChartGeometry {
  PixelBox frame;
  std::function<Pixel(double x, double y)> pixel_of;
  std::function<double(const std::string&)> text_width;
  double text_height = 0;
};

/// Places the `point_labels` of all series, for the points that lie inside the frame.
std::vector<PlacedLabel> place_point_labels(const Chart& chart, const ChartGeometry& geometry);

}  // namespace kvlens
