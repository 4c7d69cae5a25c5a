#include "views/plots/plot.h"

#include "core/workbench/display/csv.h"
#include "core/workbench/display/point_labels.h"
#include "core/workbench/display/standalone.h"
#include "views/plots/canvas.h"
#include "views/plots/plottables.h"
#include "views/plots/ticks.h"
#include "views/theme.h"
#include "views/wording.h"

namespace kvlens {
namespace {

constexpr double kCrowdedPixels = 12;
// How far from the pointer a point may lie. A marker within its reach beats any line.
constexpr double kLineReach = 16;
constexpr double kMarkerReach = 8;

void set_up(QCPAxis* shown, const Axis& axis) {
  shown->setLabel(text(axis.label));
  switch (axis.scale) {
    case Axis::Scale::linear: return use_linear_ticks(shown);
    case Axis::Scale::log: return use_log_ticks(shown);
    case Axis::Scale::log2: return use_log2_ticks(shown);
    case Axis::Scale::integer: return use_integer_ticks(shown);
  }
}

void paint_shades(QCPPainter& painter, const Canvas& canvas, const Chart& chart) {
  const QRect area = canvas.axisRect()->rect();
  const auto pixel = [&](double x) {
    return canvas.xAxis->coordToPixel(
        std::clamp(x, canvas.xAxis->range().lower, canvas.xAxis->range().upper));
  };
  for (const ShadedRanges& shade : chart.shades) {
    for (const auto& [from, to] : shade.ranges) {
      painter.fillRect(
          QRectF(QPointF(pixel(from), area.top()), QPointF(pixel(to), area.bottom() + 1)),
          theme::resolved(shade.colour.faded(0.14)));
    }
  }
}

void paint_lines(QCPPainter& painter, const Canvas& canvas, const VerticalLines& lines) {
  const QRect area = canvas.axisRect()->rect();
  for (size_t i = 0; i < lines.x.size(); ++i) {
    const double x = canvas.xAxis->coordToPixel(lines.x[i]);
    if (x < area.left() || x > area.right()) continue;
    // The neighbour towards the middle, so that a symmetric set is drawn symmetrically.
    const size_t neighbour = 2 * i + 1 < lines.x.size() || i == 0 ? i + 1 : i - 1;
    const bool crowded =
        neighbour < lines.x.size() &&
        std::abs(canvas.xAxis->coordToPixel(lines.x[neighbour]) - x) < kCrowdedPixels;
    if (crowded && lines.faint) continue;
    painter.setPen(
        QPen(theme::resolved(lines.colour), 1, lines.faint ? Qt::DotLine : Qt::SolidLine));
    painter.drawLine(QLineF(x, crowded ? area.bottom() - 10 : area.top(), x, area.bottom()));
  }
}

/// An infinite value has no place on the axis, so it is marked at the top.
void paint_overflows(QCPPainter& painter, const Canvas& canvas, const Series& series) {
  painter.setPen(QPen(theme::kError, 2));
  for (size_t i = 0; i < series.y.size(); ++i) {
    if (!std::isinf(series.y[i])) continue;
    const QPointF at(canvas.xAxis->coordToPixel(series.x[i]),
                     canvas.axisRect()->top() + kOverflowInset);
    painter.drawLine(QLineF(at - QPointF(4, 4), at + QPointF(4, 4)));
    painter.drawLine(QLineF(at - QPointF(4, -4), at + QPointF(4, -4)));
  }
}

QPointF pixel_of(const Canvas& canvas, double x, double y) {
  return {canvas.xAxis->coordToPixel(x),
          canvas.yAxis->coordToPixel(std::max(y, canvas.yAxis->range().lower))};
}

void paint_point_labels(QCPPainter& painter, const Canvas& canvas, const Chart& chart) {
  painter.setFont(canvas.xAxis->tickLabelFont());
  const QFontMetricsF letters(painter.font(), painter.device());
  const QRectF area = canvas.axisRect()->rect();
  const ChartGeometry geometry{
      {area.left(), area.top(), area.right(), area.bottom()},
      [&](double x, double y) {
        const QPointF at = pixel_of(canvas, x, y);
        return Pixel{at.x(), at.y()};
      },
      [&](const std::string& label) { return letters.horizontalAdvance(text(label)); },
      letters.height()};
  painter.save();
  painter.setAntialiasing(true);
  for (const auto& [label, box, leader] : place_point_labels(chart, geometry)) {
    painter.setPen(canvas.xAxis->tickLabelColor());
    painter.drawText(QPointF(box.left, box.top + letters.ascent()), text(label));
    if (!leader) continue;
    painter.setPen(QPen(theme::kReference, 0.7));
    painter.drawLine(QLineF(leader->from.x, leader->from.y, leader->to.x, leader->to.y));
  }
  painter.restore();
}

}  // namespace

Plot::Plot() {
  canvas().allow_zoom(Qt::Horizontal);
  canvas().hover_text = [this](QPointF point) {
    if (const auto near = point_near(point))
      return text(chart_.series[near->first].note(near->second));
    return text(chart_.hover_text(point.x(), point.y()));
  };
  canvas().on_click = [this](QPointF point) {
    if (const auto near = point_near(point)) emit point_clicked(near->first, near->second);
    emit clicked(point.x());
  };
  canvas().on_theme_change = [this] { draw_series(); };
  canvas().paint_on("grid",
                    [this](QCPPainter& painter) { paint_shades(painter, canvas(), chart_); });
  canvas().paint_on("axes", [this](QCPPainter& painter) {
    canvas().paint_ribbon(painter, chart_.ribbon);
    for (const VerticalLines& lines : chart_.lines) paint_lines(painter, canvas(), lines);
    for (const Series& series : chart_.series) paint_overflows(painter, canvas(), series);
    paint_point_labels(painter, canvas(), chart_);
  });
  fit_axes(Zoom::reset);
}

std::string Plot::csv_with(const std::string& source) const { return csv_text(chart_, source); }

std::unique_ptr<Figure> Plot::twin() const {
  auto alone = std::make_unique<Plot>();
  alone->set_chart(standalone(chart_));
  return alone;
}

void Plot::set_chart(Chart chart, Zoom zoom) {
  chart_ = std::move(chart);
  canvas().set_placeholder(text(chart_.placeholder));
  set_up(canvas().xAxis, chart_.x);
  set_up(canvas().yAxis, chart_.y);
  fit_axes(zoom);
  draw_series();
}

void Plot::fit_axes(Zoom zoom) {
  const AxisRange x = chart_.x_range();
  const AxisRange y = chart_.y_range();
  canvas().fit({x.low, x.high}, {y.low, y.high}, zoom == Zoom::keep);
}

void Plot::draw_series() {
  canvas().set_heading(text(chart_.title),
                       chart_.placeholder.empty() ? Canvas::legend_of(chart_.legend()) : "",
                       text(chart_.hint));
  canvas().clearPlottables();
  for (const Series& series : chart_.series) add_plottables(canvas(), series);
  canvas().replot(QCustomPlot::rpQueuedReplot);
}

QPoint Plot::place_of(int series, int index) const {
  return canvas().mapToParent(
      pixel_of(canvas(), chart_.series[series].x[index], chart_.series[series].y[index]).toPoint());
}

std::optional<std::pair<int, int>> Plot::point_near(QPointF point) const {
  const QPointF pointer = pixel_of(canvas(), point.x(), point.y());
  std::optional<std::pair<int, int>> nearest;
  double least = INFINITY;
  for (int s = 0; s < std::ssize(chart_.series); ++s) {
    const Series& series = chart_.series[s];
    const double reach = series.has_markers() ? kMarkerReach : kLineReach;
    for (int i = 0; i < std::ssize(series.tooltips); ++i) {
      const double distance =
          QLineF(pointer, pixel_of(canvas(), series.x[i], series.y[i])).length();
      const double rank = distance + (series.has_markers() ? 0 : kMarkerReach);
      if (!(distance <= reach && rank < least)) continue;
      least = rank;
      nearest = {s, i};
    }
  }
  return nearest;
}

}  // namespace kvlens
