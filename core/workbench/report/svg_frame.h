#pragma once

// What the SVG of a chart and of a map share: the plotting area, its axes, and the figure around
// it.

#include "core/workbench/display/chart.h"

namespace kvlens::svg {

/// Of the plotting area, whose top left corner is the origin.
constexpr double kWidth = 360;
constexpr double kHeight = 210;

struct Tick {
  double share;  ///< of the way along the axis: from the left, or from the top
  std::string label;
};

/// Places values along an axis.
struct Scale {
  Axis::Scale kind;
  AxisRange range;

  /// From 0 at the low end to 1 at the high end, and no further.
  double share_of(double value) const;
  /// At round values, counted from the low end.
  std::vector<Tick> ticks() const;
};

/// The same ticks, counted from the other end.
std::vector<Tick> flipped(std::vector<Tick> ticks);

/// Centred on `y`. `anchor` is "start", "middle" or "end".
std::string text_at(double x, double y, std::string_view anchor, std::string_view text);
std::string x_axis(std::span<const Tick> ticks, const std::string& label);
std::string y_axis(std::span<const Tick> ticks, const std::string& label);

/// Above the plotting area.
std::string ribbon(const Ribbon& kinds, const Scale& x);
/// As HTML.
std::string legend(std::span<const LegendEntry> entries);

/// `legend` is HTML, and `drawing` is SVG.
std::string figure(const std::string& title, const std::string& legend, const std::string& drawing);

}  // namespace kvlens::svg
