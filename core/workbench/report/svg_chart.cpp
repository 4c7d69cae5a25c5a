#include <fmt/core.h>

#include <cmath>
#include <set>

#include "core/workbench/display/point_labels.h"
#include "core/workbench/display/standalone.h"
#include "core/workbench/report/html.h"
#include "core/workbench/report/svg_frame.h"
#include "core/workbench/report/svg_plots.h"

namespace kvlens {
namespace {

class ChartDrawing {
 public:
  explicit ChartDrawing(const Chart& chart)
      : chart_(chart), x_{chart.x.scale, chart.x_range()}, y_{chart.y.scale, chart.y_range()} {}

  std::string draw() const {
    const std::vector<svg::Tick> y_ticks = svg::flipped(y_.ticks());
    std::string grid = fmt::format("M0 0V{}H{}", svg::kHeight, svg::kWidth);
    for (const svg::Tick& tick : y_ticks)
      grid += fmt::format("M0 {:.1f}H{}", svg::kHeight * tick.share, svg::kWidth);
    std::string drawing = svg::x_axis(x_.ticks(), chart_.x.label) +
                          svg::y_axis(y_ticks, chart_.y.label) +
                          stroked(grid, Colour::reference().faded(0.3), 1);
    for (const ShadedRanges& shade : chart_.shades) {
      for (const AxisRange range : shade.ranges)
        drawing += filled(box(range.low, range.high, INFINITY), shade.colour.faded(0.14));
    }
    for (const VerticalLines& lines : chart_.lines) {
      std::string path;
      for (const double x : lines.x) path += fmt::format("M{:.1f} 0V{}", x_of(x), svg::kHeight);
      drawing += stroked(path, lines.colour, 1, lines.faint ? "1 3" : "none");
    }
    for (const Series& series : chart_.series) drawing += shapes(series) + overflows(series);
    return drawing + point_labels() + svg::ribbon(chart_.ribbon, x_);
  }

 private:
  double x_of(double x) const { return svg::kWidth * x_.share_of(x); }
  double y_of(double y) const { return svg::kHeight * (1 - y_.share_of(y)); }
  std::string point(double x, double y) const {
    return fmt::format("{:.1f} {:.1f}", x_of(x), y_of(y));
  }
  /// It stands on the x axis.
  std::string box(double left, double right, double top) const {
    return fmt::format("M{}H{:.1f}V{}H{:.1f}z", point(left, top), x_of(right), svg::kHeight,
                       x_of(left));
  }

  static std::string stroked(const std::string& path, Colour colour, double width,
                             std::string_view dashes = "none") {
    if (path.empty()) return {};
    return fmt::format(
        R"(<path fill="none" stroke="{}" opacity="{:g}" stroke-width="{}" stroke-dasharray="{}" d="{}"/>)",
        css_colour(colour), colour.opacity, width, dashes, path);
  }
  static std::string filled(const std::string& path, Colour colour) {
    if (path.empty()) return {};
    return fmt::format(R"(<path fill="{}" opacity="{:g}" d="{}"/>)", css_colour(colour),
                       colour.opacity, path);
  }

  /// "h.1" shows a point that has no neighbours.
  std::string line_path(const Series& series) const {
    std::string path;
    for (size_t i = 0; i < series.x.size(); ++i) {
      if (!std::isfinite(series.y[i])) continue;
      path += fmt::format("{}{}h.1", i > 0 && std::isfinite(series.y[i - 1]) ? 'L' : 'M',
                          point(series.x[i], series.y[i]));
    }
    return path;
  }

  std::string band_path(const Series& series) const {
    std::string path;
    for (size_t i = 1; i < series.low.size(); ++i) {
      if (!std::isfinite(series.high[i - 1] + series.high[i])) continue;
      path += fmt::format("M{}L{}L{}L{}z", point(series.x[i - 1], series.low[i - 1]),
                          point(series.x[i], series.low[i]), point(series.x[i], series.high[i]),
                          point(series.x[i - 1], series.high[i - 1]));
    }
    return path;
  }

  std::string bar_path(const Series& series, bool unserved) const {
    std::string path;
    const double half = series.bar_width() / 2;
    for (size_t i = 0; i < series.x.size(); ++i) {
      if (std::isfinite(series.y[i]) && series.is_unserved(i) == unserved)
        path += box(series.x[i] - half, series.x[i] + half, series.y[i]);
    }
    return path;
  }

  /// A closed path around the current point.
  static std::string marker_outline(Series::Style style, double size) {
    const double half = size / 2;
    if (style == Series::Style::squares) return fmt::format("m-{0} -{0}h{1}v{1}h-{1}z", half, size);
    if (style == Series::Style::diamonds)
      return fmt::format("m0 -{0}l{0} {0}l-{0} {0}l-{0} -{0}z", half);
    return fmt::format("m-{0} 0a{0} {0} 0 0 0 {1} 0a{0} {0} 0 0 0 -{1} 0", half, size);
  }

  /// Those of the unserved points, which are hollow, or else of the others. Points on the same
  /// pixel are drawn once, which bounds the size of the file.
  std::string markers(const Series& series, bool unserved) const {
    std::set<std::pair<int64_t, int64_t>> pixels;
    double size = 0;
    for (size_t i = 0; i < series.x.size(); ++i) {
      if (!std::isfinite(series.y[i]) || series.is_unserved(i) != unserved) continue;
      pixels.emplace(std::llround(x_of(series.x[i])), std::llround(y_of(series.y[i])));
      size = series.marker_size(i);
    }
    if (size == 0) return {};
    // A stroke with round ends is the shortest way to write a disc.
    const bool is_disc = !unserved && series.style <= Series::Style::circles;
    const std::string outline = is_disc ? "h.1" : marker_outline(series.style, size);
    std::string path;
    for (const auto& [x, y] : pixels) path += fmt::format("M{} {}{}", x, y, outline);
    if (is_disc) return stroked(path, series.colour, size);
    return unserved ? stroked(path, series.colour, 1.2) : filled(path, series.colour);
  }

  std::string shapes(const Series& series) const {
    using enum Series::Style;
    const Colour colour = series.colour;
    if (series.has_markers()) return markers(series, false) + markers(series, true);
    if (series.has_bars() || (series.style == area && !series.unserved)) {
      return filled(bar_path(series, false), colour.faded(series.style == bars ? 0.75 : 0.3)) +
             stroked(bar_path(series, true), colour, 1);
    }
    const char* pattern = series.style == dashes ? (series.unserved ? "6 4 .1 4 .1 4" : "5 5")
                                                 : (series.unserved ? ".1 4" : "none");
    return filled(band_path(series), colour.faded(0.22)) +
           stroked(line_path(series), colour, 2, pattern) + markers(series, true);
  }

  /// An infinite value has no place on the axis, so it gets a cross at the top.
  std::string overflows(const Series& series) const {
    std::string path;
    for (size_t i = 0; i < series.x.size(); ++i) {
      if (std::isinf(series.y[i]))
        path += fmt::format("M{:.1f} {}l8 8m0 -8l-8 8", x_of(series.x[i]) - 4, kOverflowInset - 4);
    }
    return stroked(path, Colour::error(), 2);
  }

  /// The reader's fonts are not known, but the letters of every monospace font are about 0.6 em
  /// wide.
  std::string point_labels() const {
    constexpr double kFontSize = 8.5;
    const ChartGeometry geometry{
        {0, 0, svg::kWidth, svg::kHeight},
        [this](double x, double y) {
          return Pixel{x_of(x), y_of(y)};
        },
        [](const std::string& text) { return 0.61 * kFontSize * static_cast<double>(text.size()); },
        1.2 * kFontSize};
    std::string leaders;
    std::string texts;
    for (const auto& [text, box, leader] : place_point_labels(chart_, geometry)) {
      // `text_at` centres the page's larger letters.
      texts += svg::text_at(box.centre().x, box.centre().y - 1, "middle", text);
      if (!leader) continue;
      leaders += fmt::format("M{:.1f} {:.1f}L{:.1f} {:.1f}", leader->from.x, leader->from.y,
                             leader->to.x, leader->to.y);
    }
    if (texts.empty()) return {};
    return stroked(leaders, Colour::reference(), 0.6) +
           fmt::format(R"(<g font-family="monospace" font-size="{}">{}</g>)", kFontSize, texts);
  }

  const Chart& chart_;
  svg::Scale x_;
  svg::Scale y_;
};

}  // namespace

std::string svg_figure(const Chart& chart) {
  if (!chart.placeholder.empty()) return {};
  const Chart alone = standalone(chart);
  return svg::figure(alone.title, svg::legend(alone.legend()), ChartDrawing(alone).draw());
}

}  // namespace kvlens
