#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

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

  std::string bar_path(const Series& series) const {
    std::string path;
    const double half = series.bar_width() / 2;
    for (size_t i = 0; i < series.x.size(); ++i) {
      if (std::isfinite(series.y[i]))
        path += box(series.x[i] - half, series.x[i] + half, series.y[i]);
    }
    return path;
  }

  /// Points on the same pixel are drawn once, which bounds the size of the file.
  std::string markers(const Series& series, std::string_view outline) const {
    std::set<std::pair<int64_t, int64_t>> pixels;
    for (size_t i = 0; i < series.x.size(); ++i) {
      if (std::isfinite(series.y[i]))
        pixels.emplace(std::llround(x_of(series.x[i])), std::llround(y_of(series.y[i])));
    }
    std::string path;
    for (const auto& [x, y] : pixels) path += fmt::format("M{} {}{}", x, y, outline);
    return path;
  }

  std::string shapes(const Series& series) const {
    using enum Series::Style;
    const Colour colour = series.colour;
    switch (series.style) {
      case dots: return stroked(markers(series, "h.1"), colour, 3);
      case circles: return stroked(markers(series, "h.1"), colour, 7);
      case squares: return filled(markers(series, "m-3.5 -3.5h7v7h-7z"), colour);
      case diamonds: return filled(markers(series, "m0 -6l6 6l-6 6l-6 -6z"), colour);
      case bars: return filled(bar_path(series), colour.faded(0.75));
      case hatched_bars:
      case area: return filled(bar_path(series), colour.faded(0.3));
      case dashes:
      case line: break;
    }
    return filled(band_path(series), colour.faded(0.22)) +
           stroked(line_path(series), colour, 2, series.style == dashes ? "5 5" : "none");
  }

  /// An infinite value has no place on the axis, so it gets a cross at the top.
  std::string overflows(const Series& series) const {
    std::string path;
    for (size_t i = 0; i < series.x.size(); ++i) {
      if (std::isinf(series.y[i]))
        path += fmt::format("M{:.1f} 2l8 8m0 -8l-8 8", x_of(series.x[i]) - 4);
    }
    return stroked(path, Colour::error(), 2);
  }

  /// To the right of their points, where they fit and cover no other label.
  std::string point_labels() const {
    constexpr double kLineHeight = 11;
    constexpr double kLetterWidth = 6;
    constexpr double kRightMargin = 60;
    struct Label {
      double left, right, y;
    };
    std::vector<Label> placed;
    std::string drawing;
    for (const Series& series : chart_.series) {
      for (size_t i = 0; i < series.point_labels.size(); ++i) {
        const std::string& text = series.point_labels[i];
        const double left = x_of(series.x[i]) + 6;
        const Label label{left, left + kLetterWidth * static_cast<double>(text.size()),
                          y_of(series.y[i])};
        if (label.right > svg::kWidth + kRightMargin) continue;
        if (std::ranges::any_of(placed, [&](const Label& other) {
              return std::abs(other.y - label.y) < kLineHeight && other.left < label.right + 12 &&
                     label.left < other.right + 12;
            }))
          continue;
        placed.push_back(label);
        drawing += svg::text_at(label.left, label.y, "start", text);
      }
    }
    return drawing;
  }

  const Chart& chart_;
  svg::Scale x_;
  svg::Scale y_;
};

}  // namespace

std::string svg_figure(const Chart& chart) {
  if (!chart.placeholder.empty()) return {};
  return svg::figure(chart.title, svg::legend(chart.legend()), ChartDrawing(chart).draw());
}

}  // namespace kvlens
