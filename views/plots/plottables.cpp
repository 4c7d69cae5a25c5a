#include "views/plots/plottables.h"

#include <qcustomplot.h>

#include "views/theme.h"

namespace kvlens {
namespace {

using Style = Series::Style;

double drawable(const QCustomPlot& plot, double value) {
  return std::isfinite(value) ? std::max(value, plot.yAxis->range().lower) : qQNaN();
}

/// Points of a series that look alike.
struct AlikePoints {
  QVector<double> x;
  QVector<double> y;
  double marker_size = 0;
};

AlikePoints points_of(const QCustomPlot& plot, const Series& series, bool unserved) {
  AlikePoints points;
  for (size_t i = 0; i < series.x.size(); ++i) {
    if (series.is_unserved(i) != unserved) continue;
    points.x << series.x[i];
    points.y << drawable(plot, series.y[i]);
    points.marker_size = series.marker_size(i);
  }
  return points;
}

void add_bars(QCustomPlot& plot, const Series& series, const AlikePoints& points, bool hollow) {
  const QColor colour = theme::resolved(series.colour);
  auto* bars = new QCPBars(plot.xAxis, plot.yAxis);  // owned by the plot
  bars->setData(points.x, points.y);
  bars->setBaseValue(plot.yAxis->range().lower);
  bars->setWidth(series.bar_width());
  if (hollow) {
    bars->setPen(QPen(colour, 1.2));
    bars->setBrush(Qt::NoBrush);
    return;
  }
  const bool is_solid = series.style == Style::bars;
  bars->setPen(is_solid ? QPen(Qt::NoPen) : QPen(theme::translucent(colour, 0.4)));
  bars->setBrush(
      {theme::translucent(colour, 0.75), is_solid ? Qt::SolidPattern : Qt::BDiagPattern});
}

void add_markers(QCustomPlot& plot, const Series& series, const AlikePoints& points, bool hollow) {
  const QColor colour = theme::resolved(series.colour);
  const auto shape = series.style == Style::squares    ? QCPScatterStyle::ssSquare
                     : series.style == Style::diamonds ? QCPScatterStyle::ssDiamond
                                                       : QCPScatterStyle::ssCircle;
  QCPGraph* graph = plot.addGraph();
  graph->setData(points.x, points.y);
  graph->setLineStyle(QCPGraph::lsNone);
  graph->setScatterStyle({shape, QPen(colour, hollow ? 1.2 : 1),
                          hollow ? QBrush(Qt::NoBrush) : QBrush(colour), points.marker_size});
}

QPen line_pen(const Series& series) {
  // Wide pens are slow to draw along thousands of points.
  const double width = series.style == Style::area || series.x.size() > 600 ? 1 : 1.6;
  const Qt::PenStyle style = series.style == Style::dashes
                                 ? (series.unserved ? Qt::DashDotDotLine : Qt::DashLine)
                                 : (series.unserved ? Qt::DotLine : Qt::SolidLine);
  return {theme::resolved(series.colour), width, style};
}

void add_line(QCustomPlot& plot, const Series& series) {
  const QColor colour = theme::resolved(series.colour);
  const auto graph_of = [&](const std::vector<double>& values, const QPen& pen) {
    QVector<double> y(values.begin(), values.end());
    for (double& value : y) value = drawable(plot, value);
    QCPGraph* graph = plot.addGraph();
    graph->setData(QVector<double>(series.x.begin(), series.x.end()), y);
    graph->setPen(pen);
    return graph;
  };
  if (!series.low.empty()) {
    QCPGraph* band = graph_of(series.low, Qt::NoPen);
    band->setChannelFillGraph(graph_of(series.high, Qt::NoPen));
    band->setBrush(theme::translucent(colour, 0.22));
  }
  QCPGraph* graph = graph_of(series.y, line_pen(series));
  if (series.style != Style::area) return;
  graph->setLineStyle(QCPGraph::lsStepCenter);
  if (!series.unserved) graph->setBrush(theme::translucent(colour, 0.3));
}

}  // namespace

void add_plottables(QCustomPlot& plot, const Series& series) {
  if (!series.has_bars() && !series.has_markers()) add_line(plot, series);
  for (const bool unserved : {false, true}) {
    const AlikePoints points = points_of(plot, series, unserved);
    if (series.has_bars() && !points.x.empty()) add_bars(plot, series, points, unserved);
    if (points.marker_size > 0) add_markers(plot, series, points, unserved);
  }
}

}  // namespace kvlens
