#pragma once

// A chart as data. The window draws it with QCustomPlot, and the report as SVG.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/workbench/display/colour.h"

namespace kvlens {

struct Axis {
  enum class Scale { linear, log, log2, integer };

  std::string label;
  Scale scale = Scale::linear;
  std::optional<double> floor{};  ///< smaller values do not stretch the axis

  bool is_logarithmic() const { return scale == Scale::log || scale == Scale::log2; }
};

struct AxisRange {
  double low = 0;
  double high = 1;

  double size() const { return high - low; }
  double middle() const { return (low + high) / 2; }
};

inline constexpr const char* kUnservedNote = "The engine cannot serve this plan.";

/// `x` ascends, except for markers. NaN leaves a gap; a log axis draws zero on its lower edge.
struct Series {
  enum class Style { line, dashes, area, bars, hatched_bars, dots, circles, squares, diamonds };

  std::string name;  ///< for the legend and the hover text; empty to be in neither
  Colour colour;
  Style style = Style::line;
  std::vector<double> x{};
  std::vector<double> y{};
  std::vector<double> low{};  ///< with `high`, a band around a line
  std::vector<double> high{};
  /// With these, each point can be hovered over and clicked by itself.
  std::vector<std::string> tooltips{};
  std::vector<std::string> point_labels{};  ///< written beside the points, where there is room
  std::optional<double> widest_bar{};
  /// Its plan is one that the engine cannot serve. Lines are then dotted, markers and bars are
  /// hollow, and the legend says why.
  bool unserved = false;
  std::vector<bool> unserved_points{};  ///< the same for each marker or bar; may be empty

  bool is_unserved(size_t point) const {
    return unserved || (!unserved_points.empty() && unserved_points[point]);
  }
  bool has_markers() const { return style >= Style::dots; }
  bool has_bars() const { return style == Style::bars || style == Style::hatched_bars; }
  /// In units of x.
  double bar_width() const;
  /// In pixels; 0 if the point has no marker. A short line has small ones.
  double marker_size(size_t point) const;
  /// Its tooltip, if it has one, and whether it is served.
  std::string note(size_t point) const;
};

/// Where they crowd, strong ones shrink to ticks and faint ones give way.
struct VerticalLines {
  std::string name;
  Colour colour;
  bool faint = false;
  std::vector<double> x{};
};

/// Ranges of x with a tinted background.
struct ShadedRanges {
  std::string name;
  Colour colour;
  std::vector<AxisRange> ranges{};
  bool is_selection = false;
};

struct LegendEntry {
  std::string symbol;
  Colour colour;
  std::string name;
};

/// A thin band above a plot, which tells what lies at each x.
using Ribbon = std::vector<ShadedRanges>;
std::vector<LegendEntry> ribbon_legend(const Ribbon& ribbon);

struct NamedPreset {
  size_t index = 0;
  std::string label;  ///< "A · fp8"
};

/// What a figure is about. The window shows this around the figure, and `standalone` writes it in.
struct FigureSubject {
  std::vector<NamedPreset> presets{};
  std::string place{};  ///< in the model; may be empty
};

struct Chart {
  std::string title;
  Axis x{};
  Axis y{};
  std::vector<Series> series{};
  std::vector<VerticalLines> lines{};
  std::vector<ShadedRanges> shades{};
  Ribbon ribbon{};
  std::string placeholder{};  ///< shown instead of the chart, if not empty
  std::vector<LegendEntry> custom_legend{};
  /// Replaces the default hover text. It owns all that it reads.
  std::function<std::string(double x, double y)> hover{};
  FigureSubject subject{};
  std::string hint{};  ///< follows the title in the window: "click a point to use its plan"

  /// The custom ones, or else one for everything that has a name.
  std::vector<LegendEntry> legend_entries() const;
  /// Those, and what the look of unserved plans means if there are any.
  std::vector<LegendEntry> legend() const;
  /// For a pointer there; by default, the values of all series nearest to it.
  std::string hover_text(double at_x, double at_y) const;
  // These hold all values that the axis can show, with a little room.
  AxisRange x_range() const;
  AxisRange y_range() const;
};

/// first, first + 1, ...
std::vector<double> counting(size_t count, double first = 0);
/// The index of the value nearest to `target`. There must be one.
size_t nearest_index(std::span<const double> values, double target);

}  // namespace kvlens
