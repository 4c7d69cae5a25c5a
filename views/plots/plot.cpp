#include "views/plots/plot.h"

#include "core/workbench/display/csv.h"
#include "views/plots/canvas.h"
#include "views/theme.h"
#include "views/wording.h"

namespace kvlens {
namespace {

using Style = Series::Style;

constexpr double kCrowdedPixels = 12;
// How far from the pointer a point may lie. A marker within its reach beats any line.
constexpr double kLineReach = 16;
constexpr double kMarkerReach = 8;

void set_up(QCPAxis* shown, const Axis& axis) {
  shown->setLabel(text(axis.label));
  switch (axis.scale) {
    case Axis::Scale::linear: return Canvas::use_linear_ticks(shown);
    case Axis::Scale::log: return Canvas::use_log_ticks(shown);
    case Axis::Scale::log2: return Canvas::use_log2_ticks(shown);
    case Axis::Scale::integer: return Canvas::use_integer_ticks(shown);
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
    const QPointF at(canvas.xAxis->coordToPixel(series.x[i]), canvas.axisRect()->top() + 6);
    painter.drawLine(QLineF(at - QPointF(4, 4), at + QPointF(4, 4)));
    painter.drawLine(QLineF(at - QPointF(4, -4), at + QPointF(4, -4)));
  }
}

QPointF pixel_of(const Canvas& canvas, double x, double y) {
  return {canvas.xAxis->coordToPixel(x),
          canvas.yAxis->coordToPixel(std::max(y, canvas.yAxis->range().lower))};
}

void paint_point_labels(QCPPainter& painter, const Canvas& canvas, const Chart& chart,
                        const Series& series) {
  if (series.point_labels.empty()) return;
  painter.setFont(canvas.xAxis->tickLabelFont());
  painter.setPen(canvas.xAxis->tickLabelColor());
  const auto point = [&](const Series& of, qsizetype i) {
    return pixel_of(canvas, of.x[i], std::min(of.y[i], canvas.yAxis->range().upper)).toPoint();
  };
  QRegion taken;
  for (const Series& other : chart.series) {
    for (qsizetype i = 0; other.has_markers() && i < std::ssize(other.x); ++i)
      taken += QRect(point(other, i) - QPoint(3, 3), QSize(7, 7));
  }
  for (qsizetype i = 0; i < std::ssize(series.point_labels); ++i) {
    const QString label = text(series.point_labels[i]);
    const QSize size = painter.fontMetrics().size(0, label);
    for (const int left : {6, -6 - size.width()}) {
      const QRect box(point(series, i) + QPoint(left, -size.height() / 2), size);
      if (taken.intersects(box.adjusted(0, 2, 0, -2)) || !canvas.axisRect()->rect().contains(box))
        continue;
      painter.drawText(box, label);
      taken += box;
      break;
    }
  }
}

}  // namespace

Plot::Plot() {
  canvas().allow_zoom(Qt::Horizontal);
  canvas().hover_text = [this](QPointF point) {
    if (const auto near = point_near(point))
      return text(chart_.series[near->first].tooltips[near->second]);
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
    for (const Series& series : chart_.series) {
      paint_overflows(painter, canvas(), series);
      paint_point_labels(painter, canvas(), chart_, series);
    }
  });
  fit_axes(Zoom::reset);
}

std::string Plot::csv_with(const std::string& source) const { return csv_text(chart_, source); }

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
                       chart_.placeholder.empty() ? Canvas::legend_of(chart_.legend()) : "");
  canvas().clearPlottables();
  for (const Series& series : chart_.series) add(series);
  canvas().replot(QCustomPlot::rpQueuedReplot);
}

void Plot::add(const Series& series) {
  const QColor colour = theme::resolved(series.colour);
  const QVector<double> x(series.x.begin(), series.x.end());
  const double floor = canvas().yAxis->range().lower;
  const auto drawable = [&](const std::vector<double>& values) {
    QVector<double> shown(values.begin(), values.end());
    for (double& value : shown) value = std::isfinite(value) ? std::max(value, floor) : qQNaN();
    return shown;
  };
  const auto graph_of = [&](const std::vector<double>& values, const QPen& pen) {
    QCPGraph* graph = canvas().addGraph();
    graph->setData(x, drawable(values));
    graph->setPen(pen);
    return graph;
  };

  if (series.has_bars()) {
    auto* bars = new QCPBars(canvas().xAxis, canvas().yAxis);
    bars->setData(x, drawable(series.y));
    bars->setBaseValue(floor);
    bars->setWidth(series.bar_width());
    const bool is_solid = series.style == Style::bars;
    bars->setPen(is_solid ? QPen(Qt::NoPen) : QPen(theme::translucent(colour, 0.4)));
    bars->setBrush(
        {theme::translucent(colour, 0.75), is_solid ? Qt::SolidPattern : Qt::BDiagPattern});
    return;
  }
  if (!series.low.empty()) {
    QCPGraph* band = graph_of(series.low, Qt::NoPen);
    band->setChannelFillGraph(graph_of(series.high, Qt::NoPen));
    band->setBrush(theme::translucent(colour, 0.22));
  }
  // Wide pens are slow to draw along thousands of points.
  const double width = series.style == Style::area || x.size() > 600 ? 1 : 1.6;
  QCPGraph* graph = graph_of(
      series.y, QPen(colour, width, series.style == Style::dashes ? Qt::DashLine : Qt::SolidLine));
  if (series.style == Style::area) {
    graph->setLineStyle(QCPGraph::lsStepCenter);
    graph->setBrush(theme::translucent(colour, 0.3));
  } else if (series.has_markers()) {
    const auto shape = series.style == Style::squares    ? QCPScatterStyle::ssSquare
                       : series.style == Style::diamonds ? QCPScatterStyle::ssDiamond
                                                         : QCPScatterStyle::ssCircle;
    const double size = series.style == Style::dots ? 3 : series.style == Style::diamonds ? 11 : 7;
    graph->setLineStyle(QCPGraph::lsNone);
    graph->setScatterStyle({shape, colour, colour, size});
  } else if (series.style == Style::line && x.size() <= 48) {
    graph->setScatterStyle({QCPScatterStyle::ssDisc, 4});  // shows a point that has no neighbours
  }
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
