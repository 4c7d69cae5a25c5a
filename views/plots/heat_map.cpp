#include "views/plots/heat_map.h"

#include "core/base/portable.h"
#include "core/workbench/display/csv.h"
#include "core/workbench/display/standalone.h"
#include "views/plots/canvas.h"
#include "views/plots/ticks.h"
#include "views/theme.h"
#include "views/wording.h"

namespace kvlens {
namespace {

using Kind = ColourScale::Kind;

constexpr double kSmallestCross = 10;
constexpr int kPdfPixels = 600;

QCPColorGradient gradient_of(std::span<const Rgb> stops) {
  QCPColorGradient gradient;
  for (size_t i = 0; i < stops.size(); ++i) {
    gradient.setColorStopAt(static_cast<double>(i) / static_cast<double>(stops.size() - 1),
                            stops[i]);
  }
  return gradient;
}

/// The value of largest magnitude in each cell of a coarser grid, for some of the columns.
std::vector<double> reduced(const Map& map, int first, int count, QSize size) {
  std::vector<double> pixels(static_cast<size_t>(size.width()) * size.height(), qQNaN());
  for (int column = 0; column < count; ++column) {
    for (int row = 0; row < map.rows; ++row) {
      double& pixel =
          pixels[row * size.height() / map.rows * size.width() + column * size.width() / count];
      const double value = map.at(first + column, row);
      if (std::isnan(pixel) || std::abs(value) > std::abs(pixel)) pixel = value;
    }
  }
  return pixels;
}

/// Drawn as lines, since a brush's pattern shrinks with the pixels.
void paint_hatching(QCPPainter& painter, const QRectF& area) {
  constexpr int kSpacing = 8;
  if (area.isEmpty()) return;
  // Two inks, so that it shows on any colour.
  for (const auto& [ink, shift] : {std::pair{theme::translucent(Qt::white, 0.9), 0},
                                   {theme::translucent(Qt::black, 0.35), 1}}) {
    QList<QLineF> lines;
    for (int sum = qFloor((area.left() + area.top()) / kSpacing) * kSpacing + shift;
         sum < area.right() + area.bottom(); sum += kSpacing) {
      const double left = std::max(area.left(), sum - area.bottom());
      const double right = std::min(area.right(), sum - area.top());
      if (left < right) lines << QLineF(left, sum - left, right, sum - right);
    }
    painter.setPen(QPen(ink, 1));
    painter.drawLines(lines);
  }
}

}  // namespace

HeatMap::HeatMap() : scale_(new QCPColorScale(&canvas())) {
  canvas().allow_zoom(Qt::Horizontal | Qt::Vertical);
  scale_->setRangeDrag(false);
  scale_->setRangeZoom(false);
  auto* aligned = new QCPMarginGroup(&canvas());
  canvas().axisRect()->setMarginGroup(QCP::msTop | QCP::msBottom, aligned);
  canvas().plotLayout()->addElement(0, 1, scale_);
  canvas().plotLayout()->setColumnSpacing(0);
  scale_->setMarginGroup(QCP::msTop | QCP::msBottom, aligned);
  scale_->setBarWidth(10);
  scale_->setLayer("axes");
  for (QCPAxis* axis : {canvas().xAxis, canvas().yAxis}) axis->grid()->setVisible(false);
  canvas().yAxis->setRangeReversed(true);
  use_integer_ticks(canvas().yAxis, [this](int row) {
    return row >= 0 && row < map_.rows ? text(map_.row_label(row)) : "";
  });
  set_up_columns();

  canvas().on_theme_change = [this] {
    canvas().apply_theme(scale_->axis());
    show_heading();
  };
  canvas().paint_on("main", [this](QCPPainter& painter) {
    if (map_.values.empty()) return;
    paint_cells(painter);
    paint_cell_labels(painter);
    paint_marks(painter);
    paint_selection(painter);
  });
  canvas().paint_on("axes",
                    [this](QCPPainter& painter) { canvas().paint_ribbon(painter, map_.ribbon); });
  canvas().hover_text = [this](QPointF point) {
    if (!map_.hover || map_.values.empty()) return QString();
    const QPoint cell = cell_at(point);
    return text(map_.hover(cell.x(), cell.y(), map_.at(cell.x(), cell.y())));
  };
  canvas().on_click = [this](QPointF point) {
    if (!map_.values.empty()) emit clicked(cell_at(point).x(), cell_at(point).y());
  };
}

std::string HeatMap::csv_with(const std::string& source) const { return csv_text(map_, source); }

std::unique_ptr<Figure> HeatMap::twin() const {
  auto alone = std::make_unique<HeatMap>();
  alone->set_map(standalone(map_));
  return alone;
}

void HeatMap::set_up_columns() {
  if (map_.layout.empty()) {
    return use_integer_ticks(canvas().xAxis, [this](int column) {
      return column >= 0 && column < map_.columns() ? text(map_.column_label(column)) : "";
    });
  }
  use_own_ticks(canvas().xAxis, [this](double spacing) {
    QMap<double, QString> ticks;
    for (const int column : map_.labelled_columns(spacing))
      ticks[map_.range_of(column).middle()] = text(map_.column_label(column));
    return ticks;
  });
}

void HeatMap::show_heading() {
  QStringList lines{text(map_.legend).toHtmlEscaped()};
  if (map_.shows_ribbon_legend && map_.placeholder.empty())
    lines << Canvas::legend_of(ribbon_legend(map_.ribbon));
  lines.removeAll("");
  canvas().set_heading(text(map_.title), lines.join("<br>"));
}

void HeatMap::set_map(Map map) {
  const bool has_same_cells = map.rows == map_.rows && map.x_range().high == map_.x_range().high;
  map_ = std::move(map);
  show_heading();
  set_up_columns();
  canvas().set_placeholder(text(map_.placeholder));
  canvas().xAxis->setLabel(text(map_.x_label));
  canvas().yAxis->setLabel(text(map_.y_label));
  canvas().fit({map_.x_range().low, map_.x_range().high}, {-0.5, std::max(map_.rows, 1) - 0.5},
               has_same_cells);

  (map_.scale.kind == Kind::log ? use_log_ticks : use_linear_ticks)(scale_->axis());
  canvas().apply_theme(scale_->axis());
  scale_->setGradient(gradient_of(map_.scale.stops()));
  scale_->setDataRange({map_.scale.low, map_.scale.high});
  scale_->setVisible(map_.shows_scale);
  if (map_.shows_scale != (scale_->layout() != nullptr)) {
    if (map_.shows_scale) {
      canvas().plotLayout()->addElement(0, 1, scale_);
    } else {
      canvas().plotLayout()->take(scale_);
      canvas().plotLayout()->simplify();
    }
  }
  canvas().replot(QCustomPlot::rpQueuedReplot);
}

QRectF HeatMap::area_of(int column, int row, int columns, int rows) const {
  const auto corner = [&](double x, int y) {
    return QPointF(canvas().xAxis->coordToPixel(x), canvas().yAxis->coordToPixel(y - 0.5));
  };
  return {corner(map_.range_of(column).low, row),
          corner(map_.range_of(column + columns - 1).high, row + rows)};
}

QPoint HeatMap::centre_of(int column, int row) const {
  return canvas().mapToParent(area_of(column, row).center().toPoint());
}

QPoint HeatMap::cell_at(QPointF point) const {
  return {map_.column_at(point.x()), std::clamp(qRound(point.y()), 0, map_.rows - 1)};
}

void HeatMap::paint_cells(QCPPainter& painter) const {
  for (int first = 0, end = 0; first < map_.columns(); first = end) {
    while (end < map_.columns() && map_.role_of(end) == map_.role_of(first)) ++end;
    if (!map_.is_gap(first)) paint_columns(painter, first, end - first);
  }
}

void HeatMap::paint_columns(QCPPainter& painter, int first, int count) const {
  const QRectF area = area_of(first, 0, count, map_.rows);
  const QSize on_device = painter.deviceTransform().mapRect(area).toRect().size();
  const QSize size = QSize(count, map_.rows).boundedTo(on_device).expandedTo({1, 1});
  const std::vector<double> pixels = reduced(map_, first, count, size);
  QCPColorGradient gradient = scale_->gradient();
  const bool log = map_.scale.kind == Kind::log;
  const QRgb blank = theme::tint(palette(), theme::kReference, 0.25).rgb();
  QImage image(size, QImage::Format_ARGB32);
  for (int i = 0; i < std::ssize(pixels); ++i) {
    const double value = pixels[i];
    image.setPixel(i % size.width(), i / size.width(),
                   std::isinf(value)            ? theme::kError.rgb()
                   : map_.scale.is_blank(value) ? blank
                                                : gradient.color(value, scale_->dataRange(), log));
  }
  // PDF and SVG viewers blur a small picture as they enlarge it.
  if (painter.modes().testFlag(QCPPainter::pmVectorized))
    image = image.scaled(size.width() * ceil_div(kPdfPixels, size.width()),
                         size.height() * ceil_div(kPdfPixels, size.height()));
  painter.setRenderHint(QPainter::SmoothPixmapTransform, false);
  painter.drawImage(area, image);
}

void HeatMap::paint_cell_labels(QCPPainter& painter) const {
  for (int cell = 0; cell < std::ssize(map_.cell_labels); ++cell) {
    const double value = map_.values[cell];
    painter.setPen(map_.scale.is_blank(value) ? palette().color(QPalette::PlaceholderText)
                                              : QColor(map_.scale.text_colour(value)));
    painter.drawText(area_of(cell / map_.rows, cell % map_.rows), Qt::AlignCenter,
                     text(map_.cell_labels[cell]));
  }
}

void HeatMap::paint_marks(QCPPainter& painter) const {
  for (int column = 0; column < map_.columns(); ++column) {
    if (map_.is_hatched(column))
      paint_hatching(painter, area_of(column, 0, 1, map_.rows) & canvas().axisRect()->rect());
    painter.setPen(QPen(Qt::white, 1.5));
    for (int row = 0; row < map_.rows; ++row) {
      if (!std::isinf(map_.at(column, row))) continue;
      const QRectF cell = area_of(column, row);
      if (std::min(cell.width(), cell.height()) < kSmallestCross)
        continue;  // it would hide the red
      painter.drawLine(QLineF(cell.topLeft(), cell.bottomRight()));
      painter.drawLine(QLineF(cell.topRight(), cell.bottomLeft()));
    }
  }
}

void HeatMap::paint_selection(QCPPainter& painter) const {
  if (!map_.selected) return;
  painter.setBrush(Qt::NoBrush);
  for (const int column : map_.linked) {
    const QRect linked = area_of(column, map_.selected->row).toRect();
    for (const QPen& pen : {QPen(Qt::black, 1), QPen(Qt::white, 1, Qt::DotLine)}) {
      painter.setPen(pen);
      painter.drawRect(linked.adjusted(0, 0, -1, -1));
    }
  }
  // The frame of a small cell stands off, so that it neither hides the cell nor gets lost.
  const QRectF cell = area_of(map_.selected->column, map_.selected->row);
  const double gap = std::min(cell.width(), cell.height()) < kSmallestCross ? 3 : 0;
  for (const QPen& pen : {QPen(Qt::black, 3), QPen(Qt::white, 1)}) {
    painter.setPen(pen);
    painter.drawRect(cell.adjusted(-gap, -gap, gap, gap).toRect());
  }
}

}  // namespace kvlens
