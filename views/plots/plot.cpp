#include "views/plots/plot.h"

#include <numeric>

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

bool is_marker(Style style) { return style >= Style::dots; }

QString legend_of(const Chart& chart) {
  QStringList entries;
  const auto add = [&](const QString& name, const QColor& colour, const char* glyph) {
    if (name.isEmpty()) return;
    entries << QString("<span style='color:%1'>%2</span>&nbsp;%3")
                   .arg(colour.name(), glyph, name.toHtmlEscaped().replace(' ', "&nbsp;"));
  };
  for (const Series& series : chart.series) {
    constexpr std::array kGlyphs{"━", "╍", "■", "■", "▨", "●", "●", "■", "◆"};
    add(series.name, series.colour, kGlyphs[static_cast<size_t>(series.style)]);
  }
  for (const Rules& rules : chart.rules) add(rules.name, rules.colour, rules.faint ? "┆" : "┃");
  for (const Shade& shade : chart.shades) add(shade.name, shade.colour, "▒");
  return chart.legend.isEmpty() ? entries.join("&nbsp;&nbsp; ") : chart.legend.toHtmlEscaped();
}

/// The range of the values that the axis can show, with a little room.
QCPRange range_of(const Axis& axis, const std::vector<double>& values, bool from_zero) {
  const bool log = axis.scale == Axis::Scale::log || axis.scale == Axis::Scale::doubling;
  double low = INFINITY;
  double high = -INFINITY;
  for (const double value : values) {
    if (!std::isfinite(value) || (log && value <= 0)) continue;
    low = std::min(low, value);
    high = std::max(high, value);
  }
  if (low > high) return {log ? 0.1 : 0, 1};
  low = std::clamp(axis.floor.value_or(low), low, high);
  if (log) {
    const double room = std::max(std::pow(high / low, 0.06), 1.1);
    return {low / room, high * room};
  }
  if (from_zero && low >= 0) return {0, high > 0 ? high * 1.08 : 1};
  const double room =
      std::max((high - low) * 0.02, axis.scale == Axis::Scale::whole || low == high ? 0.6 : 0);
  return {low - room, high + room};
}

void set_up(QCPAxis* shown, const Axis& axis) {
  shown->setLabel(axis.label);
  switch (axis.scale) {
    case Axis::Scale::linear: return Canvas::use_linear_ticks(shown);
    case Axis::Scale::log: return Canvas::use_log_ticks(shown);
    case Axis::Scale::doubling: return Canvas::use_doubling_ticks(shown);
    case Axis::Scale::whole: return Canvas::use_whole_ticks(shown);
  }
}

void paint_shades(QCPPainter& painter, const Canvas& canvas, const Chart& chart) {
  const QRect area = canvas.axisRect()->rect();
  const auto pixel = [&](double x) {
    return canvas.xAxis->coordToPixel(
        std::clamp(x, canvas.xAxis->range().lower, canvas.xAxis->range().upper));
  };
  for (const Shade& shade : chart.shades) {
    for (const auto& [from, to] : shade.spans) {
      painter.fillRect(
          QRectF(QPointF(pixel(from), area.top()), QPointF(pixel(to), area.bottom() + 1)),
          theme::translucent(shade.colour, 0.14));
    }
  }
}

void paint_rules(QCPPainter& painter, const Canvas& canvas, const Rules& rules) {
  const QRect area = canvas.axisRect()->rect();
  for (size_t i = 0; i < rules.x.size(); ++i) {
    const double x = canvas.xAxis->coordToPixel(rules.x[i]);
    if (x < area.left() || x > area.right()) continue;
    // The neighbour towards the middle, so that a symmetric set is drawn symmetrically.
    const size_t neighbour = 2 * i + 1 < rules.x.size() || i == 0 ? i + 1 : i - 1;
    const bool crowded =
        neighbour < rules.x.size() &&
        std::abs(canvas.xAxis->coordToPixel(rules.x[neighbour]) - x) < kCrowdedPixels;
    if (crowded && rules.faint) continue;
    painter.setPen(QPen(rules.colour, 1, rules.faint ? Qt::DotLine : Qt::SolidLine));
    painter.drawLine(QLineF(x, crowded ? area.bottom() - 10 : area.top(), x, area.bottom()));
  }
}

/// An infinite value has no place on the axis, so it is marked at the top.
void paint_overflows(QCPPainter& painter, const Canvas& canvas, const Series& series) {
  painter.setPen(QPen(theme::kFault, 2));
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

void paint_captions(QCPPainter& painter, const Canvas& canvas, const Chart& chart,
                    const Series& series) {
  if (series.captions.isEmpty()) return;
  painter.setFont(canvas.xAxis->tickLabelFont());
  painter.setPen(canvas.xAxis->tickLabelColor());
  const auto point = [&](const Series& of, qsizetype i) {
    return pixel_of(canvas, of.x[i], std::min(of.y[i], canvas.yAxis->range().upper)).toPoint();
  };
  QRegion taken;
  for (const Series& other : chart.series) {
    for (qsizetype i = 0; is_marker(other.style) && i < std::ssize(other.x); ++i)
      taken += QRect(point(other, i) - QPoint(3, 3), QSize(7, 7));
  }
  for (qsizetype i = 0; i < series.captions.size(); ++i) {
    const QSize size = painter.fontMetrics().size(0, series.captions[i]);
    for (const int left : {6, -6 - size.width()}) {
      const QRect box(point(series, i) + QPoint(left, -size.height() / 2), size);
      if (taken.intersects(box.adjusted(0, 2, 0, -2)) || !canvas.axisRect()->rect().contains(box))
        continue;
      painter.drawText(box, series.captions[i]);
      taken += box;
      break;
    }
  }
}

}  // namespace

std::vector<double> counting(size_t count, double first) {
  std::vector<double> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

Plot::Plot() {
  canvas().allow_zoom(Qt::Horizontal);
  canvas().hover_text = [this](QPointF point) {
    if (const auto near = point_near(point)) return chart_.series[near->first].tips[near->second];
    return chart_.hover ? chart_.hover(point) : nearest_values(point);
  };
  canvas().on_click = [this](QPointF point) {
    if (const auto near = point_near(point)) emit point_clicked(near->first, near->second);
    emit clicked(point.x());
  };
  canvas().paint_on("grid",
                    [this](QCPPainter& painter) { paint_shades(painter, canvas(), chart_); });
  canvas().paint_on("axes", [this](QCPPainter& painter) {
    for (const Rules& rules : chart_.rules) paint_rules(painter, canvas(), rules);
    for (const Series& series : chart_.series) {
      paint_overflows(painter, canvas(), series);
      paint_captions(painter, canvas(), chart_, series);
    }
  });
  fit_axes(Zoom::reset);
}

CsvRows Plot::rows() const {
  CsvRows all{{"Series", chart_.x.label, chart_.y.label, "Low", "High", "Note"}};
  for (const Series& series : chart_.series) {
    const bool has_band = !series.low.empty();
    for (qsizetype i = 0; i < std::ssize(series.x); ++i) {
      all.push_back({series.name, series.x[i], series.y[i], has_band ? series.low[i] : qQNaN(),
                     has_band ? series.high[i] : qQNaN(),
                     series.tips.value(i).replace('\n', "; ")});
    }
  }
  for (const Rules& rules : chart_.rules) {
    for (const double x : rules.x) all.push_back({rules.name, x, qQNaN(), qQNaN(), qQNaN(), ""});
  }
  return all;
}

void Plot::set_chart(Chart chart, Zoom zoom) {
  chart_ = std::move(chart);
  canvas().set_heading(chart_.title, chart_.placeholder.isEmpty() ? legend_of(chart_) : "");
  canvas().set_placeholder(chart_.placeholder);
  set_up(canvas().xAxis, chart_.x);
  set_up(canvas().yAxis, chart_.y);
  fit_axes(zoom);
  canvas().clearPlottables();
  for (const Series& series : chart_.series) add(series);
  canvas().replot(QCustomPlot::rpQueuedReplot);
}

void Plot::fit_axes(Zoom zoom) {
  std::vector<double> xs;
  std::vector<double> ys;
  for (const Series& series : chart_.series) {
    xs.insert(xs.end(), series.x.begin(), series.x.end());
    ys.insert(ys.end(), series.y.begin(), series.y.end());
    ys.insert(ys.end(), series.high.begin(), series.high.end());
  }
  canvas().fit(range_of(chart_.x, xs, false), range_of(chart_.y, ys, true), zoom == Zoom::keep);
}

void Plot::add(const Series& series) {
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

  if (series.style == Style::bars || series.style == Style::hatched_bars) {
    auto* bars = new QCPBars(canvas().xAxis, canvas().yAxis);
    bars->setData(x, drawable(series.y));
    bars->setBaseValue(floor);
    bars->setWidth(x.size() > 1 ? 0.85 * (x[1] - x[0]) : 0.85);
    const bool is_solid = series.style == Style::bars;
    bars->setPen(is_solid ? QPen(Qt::NoPen) : QPen(theme::translucent(series.colour, 0.4)));
    bars->setBrush(
        {theme::translucent(series.colour, 0.75), is_solid ? Qt::SolidPattern : Qt::BDiagPattern});
    return;
  }
  if (!series.low.empty()) {
    QCPGraph* band = graph_of(series.low, Qt::NoPen);
    band->setChannelFillGraph(graph_of(series.high, Qt::NoPen));
    band->setBrush(theme::translucent(series.colour, 0.22));
  }
  // Wide pens are slow to draw along thousands of points.
  const double width = series.style == Style::area || x.size() > 600 ? 1 : 1.6;
  QCPGraph* graph = graph_of(
      series.y,
      QPen(series.colour, width, series.style == Style::dashes ? Qt::DashLine : Qt::SolidLine));
  if (series.style == Style::area) {
    graph->setLineStyle(QCPGraph::lsStepCenter);
    graph->setBrush(theme::translucent(series.colour, 0.3));
  } else if (is_marker(series.style)) {
    const auto shape = series.style == Style::squares    ? QCPScatterStyle::ssSquare
                       : series.style == Style::diamonds ? QCPScatterStyle::ssDiamond
                                                         : QCPScatterStyle::ssCircle;
    const double size = series.style == Style::dots ? 3 : series.style == Style::diamonds ? 11 : 7;
    graph->setLineStyle(QCPGraph::lsNone);
    graph->setScatterStyle({shape, series.colour, series.colour, size});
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
    const double reach = is_marker(series.style) ? kMarkerReach : kLineReach;
    for (int i = 0; i < series.tips.size(); ++i) {
      const double distance =
          QLineF(pointer, pixel_of(canvas(), series.x[i], series.y[i])).length();
      const double rank = distance + (is_marker(series.style) ? 0 : kMarkerReach);
      if (!(distance <= reach && rank < least)) continue;
      least = rank;
      nearest = {s, i};
    }
  }
  return nearest;
}

QString Plot::nearest_values(QPointF point) const {
  QStringList lines;
  for (const Series& series : chart_.series) {
    if (series.name.isEmpty() || series.x.empty() || !series.tips.isEmpty()) continue;
    const auto nearest =
        std::ranges::min_element(series.x, {}, [&](double x) { return std::abs(x - point.x()); });
    if (lines.isEmpty())
      lines << chart_.x.label + " " +
                   QString::number(*nearest, 'g', chart_.x.scale == Axis::Scale::whole ? 9 : 4);
    lines << series.name + ": " + number(series.y[nearest - series.x.begin()], 6);
  }
  return lines.join('\n');
}

}  // namespace kvlens
