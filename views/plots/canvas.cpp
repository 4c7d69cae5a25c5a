#include "views/plots/canvas.h"

#include <QMenu>
#include <QToolTip>

#include "views/theme.h"
#include "views/widgets.h"
#include "views/wording.h"

namespace kvlens {
namespace {

constexpr int kTopMargin = 8;

class Drawing : public QCPLayerable {
 public:
  Drawing(QCustomPlot* plot, const QString& layer, std::function<void(QCPPainter&)> paint)
      : QCPLayerable(plot, layer), paint_(std::move(paint)) {}

 protected:
  QRect clipRect() const override { return parentPlot()->axisRect()->rect(); }
  void applyDefaultAntialiasingHint(QCPPainter* painter) const override {
    painter->setAntialiasing(false);
  }
  void draw(QCPPainter* painter) override { paint_(*painter); }

 private:
  std::function<void(QCPPainter&)> paint_;
};

}  // namespace

Canvas::Canvas(QWidget* owner) : title_(plain_label()), placeholder_(plain_label()) {
  QFont bold = font();
  bold.setBold(true);
  title_->setFont(bold);
  legend_->setTextFormat(Qt::RichText);
  legend_->setMinimumWidth(1);
  legend_->setWordWrap(true);
  placeholder_->setAlignment(Qt::AlignCenter);
  placeholder_->setForegroundRole(QPalette::PlaceholderText);
  pages_->addWidget(this);
  pages_->addWidget(placeholder_);

  auto* column = new QVBoxLayout(owner);
  column->setContentsMargins(0, 0, 0, 0);
  column->setSpacing(1);
  QHBoxLayout* heading = row_of({title_, menu_button_});
  heading->setStretch(0, 1);
  heading->setAlignment(menu_button_, Qt::AlignTop);
  column->addLayout(heading);
  column->addWidget(legend_);
  column->addLayout(pages_, 1);
  setMinimumSize(110, 130);
  setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Ignored);
  axisRect()->setMinimumMargins({4, kTopMargin, 10, 4});
  addLayer("margins", layer("main"));
  paint_on("margins", [this](QCPPainter& painter) { cover_margins(painter); });
  apply_theme();
}

void Canvas::set_heading(const QString& title, const QString& legend, const QString& hint) {
  title_->setText(hint.isEmpty() ? title : title + ": " + hint);
  setAccessibleName(title);
  legend_->setText("<small>" + legend + "</small>");
  legend_->setVisible(!legend.isEmpty());
}

void Canvas::set_placeholder(const QString& message) {
  placeholder_->setText(message);
  pages_->setCurrentIndex(message.isEmpty() ? 0 : 1);
  menu_button_->setVisible(message.isEmpty());
}

void Canvas::set_menu(QMenu* menu) {
  menu_button_->setText("⋯");
  menu_button_->setToolTip("Copy or save this plot");
  menu_button_->setAutoRaise(true);
  menu_button_->setFixedHeight(title_->fontMetrics().height() + 2);
  connect(menu_button_, &QToolButton::clicked, menu, [this, menu] {
    menu->popup(menu_button_->mapToGlobal(menu_button_->rect().bottomLeft()));
  });
  setContextMenuPolicy(Qt::CustomContextMenu);
  connect(this, &QWidget::customContextMenuRequested, menu,
          [this, menu](QPoint at) { menu->popup(mapToGlobal(at)); });
}

void Canvas::paint_at_size(QCPPainter& painter, QSize size) {
  // The number of ticks follows the size that the axes had at the layout before.
  setViewport({{}, size});
  updateLayout();
  toPainter(&painter, size.width(), size.height());
}

void Canvas::cover_margins(QCPPainter& painter) const {
  // Before Qt 6.7, an SVG has no clipping, so a zoomed plot would spill over its axes.
  if (painter.paintEngine()->type() != QPaintEngine::SVG) return;
  const QRect beyond = viewport().adjusted(-kPageMargin, 0, kPageMargin, 0);
  for (const QRect& margin : QRegion(beyond) - axisRect()->rect())
    painter.fillRect(margin, palette().base());
}

void Canvas::allow_zoom(Qt::Orientations ways) {
  setInteractions(QCP::iRangeDrag | QCP::iRangeZoom);
  axisRect()->setRangeDrag(ways);
  axisRect()->setRangeZoom(ways);
  for (const auto& [axis, whole] : {std::pair{xAxis, &whole_x_}, {yAxis, &whole_y_}}) {
    connect(axis, qOverload<const QCPRange&>(&QCPAxis::rangeChanged), this,
            [axis = axis, whole = whole](const QCPRange& range) {
              const QSignalBlocker quiet(axis);
              axis->setRange(range.bounded(whole->lower, whole->upper));
            });
  }
}

void Canvas::fit(const QCPRange& x, const QCPRange& y, bool keep_zoom) {
  const auto set = [&](QCPAxis* axis, QCPRange& whole, const QCPRange& next) {
    const bool is_zoomed = axisRect()->rangeZoom().testFlag(axis->orientation()) &&
                           axis->range().size() < 0.999 * whole.size();
    whole = next;
    const QSignalBlocker quiet(axis);
    axis->setRange(keep_zoom && is_zoomed ? axis->range().bounded(next.lower, next.upper) : next);
  };
  set(xAxis, whole_x_, x);
  set(yAxis, whole_y_, y);
}

void Canvas::zoom_like(const Canvas& other) {
  xAxis->setRange(other.xAxis->range());
  yAxis->setRange(other.yAxis->range());
}

void Canvas::reset_zoom() {
  fit(whole_x_, whole_y_, false);
  replot(rpQueuedReplot);
}

void Canvas::mouseDoubleClickEvent(QMouseEvent* /*event*/) { reset_zoom(); }

void Canvas::wheelEvent(QWheelEvent* event) {
  // Without Ctrl the wheel scrolls the page that the plot is on.
  if (!event->modifiers().testFlag(Qt::ControlModifier)) return event->ignore();
  QCustomPlot::wheelEvent(event);
}

void Canvas::paint_on(const QString& layer, std::function<void(QCPPainter&)> paint) {
  new Drawing(this, layer, std::move(paint));  // owned by the plot
}

void Canvas::paint_ribbon(QCPPainter& painter, const Ribbon& ribbon) const {
  constexpr int kHeight = 5;
  constexpr int kNarrowestParted = 4;
  const QRect area = live_area();
  painter.save();
  painter.setClipRect(area);
  for (const ShadedRanges& kind : ribbon) {
    for (const AxisRange range : kind.ranges) {
      const int left = qRound(xAxis->coordToPixel(range.low));
      const int width = qRound(xAxis->coordToPixel(range.high)) - left;
      const bool is_parted =
          xAxis->coordToPixel(range.high) - xAxis->coordToPixel(range.low) >= kNarrowestParted;
      painter.fillRect(left, area.top() + 1, width - (is_parted ? 1 : 0), kHeight,
                       theme::resolved(kind.colour));
    }
  }
  painter.restore();
}

QString Canvas::legend_of(std::span<const LegendEntry> entries) {
  QStringList parts;
  for (const auto& [symbol, colour, name] : entries) {
    QString words = text(name).toHtmlEscaped();
    if (symbol.empty()) {
      parts << words;
      continue;
    }
    parts << QString("<span style='color:%1'>%2</span>&nbsp;%3")
                 .arg(theme::resolved(colour).name(QColor::HexArgb), text(symbol),
                      words.replace(' ', "&nbsp;"));
  }
  return parts.join("&nbsp;&nbsp; ");
}

void Canvas::apply_theme(QCPAxis* axis) const {
  const QColor ink = palette().color(QPalette::Text);
  QFont small = font();
  small.setPointSizeF(small.pointSizeF() * 0.9);
  axis->setBasePen(theme::translucent(ink, 0.35));
  axis->setTickPen(theme::translucent(ink, 0.35));
  axis->setTickLength(0, 3);
  axis->setSubTicks(false);
  axis->setTickLabelFont(small);
  axis->setTickLabelPadding(3);
  axis->setTickLabelColor(theme::translucent(ink, 0.8));
  axis->setLabelFont(small);
  axis->setLabelPadding(2);
  axis->setLabelColor(theme::translucent(ink, 0.8));
  axis->grid()->setPen(theme::translucent(ink, 0.07));
  axis->grid()->setZeroLinePen(Qt::NoPen);
}

void Canvas::apply_theme() {
  setBackground(palette().color(QPalette::Base));
  for (const QCPAxisRect* area : axisRects()) {
    for (QCPAxis* axis : area->axes()) apply_theme(axis);
  }
}

bool Canvas::event(QEvent* event) {
  if (event->type() == QEvent::PaletteChange || event->type() == QEvent::Show ||
      event->type() == QEvent::ScreenChangeInternal) {
    apply_theme();
    setBufferDevicePixelRatio(devicePixelRatioF());  // QCustomPlot reads it only once
    is_theme_stale_ |= event->type() == QEvent::PaletteChange;
    if (isVisible()) {
      if (std::exchange(is_theme_stale_, false) && on_theme_change) on_theme_change();
      replot(rpQueuedReplot);
    }
  }
  return QCustomPlot::event(event);
}

void Canvas::resizeEvent(QResizeEvent* /*event*/) {
  // QCustomPlot would draw at once, though a layout resizes each of its plots several times.
  setViewport(rect());
  replot(rpQueuedReplot);
}

QRect Canvas::live_area() const { return axisRect()->rect().adjusted(0, -kTopMargin, 0, 0); }

QPointF Canvas::coordinates_of(QPointF pixel) const {
  return {xAxis->pixelToCoord(pixel.x()), yAxis->pixelToCoord(pixel.y())};
}

void Canvas::mouseMoveEvent(QMouseEvent* event) {
  QCustomPlot::mouseMoveEvent(event);
  const bool inside = live_area().contains(event->position().toPoint());
  const QString content = inside && hover_text ? hover_text(coordinates_of(event->position())) : "";
  QToolTip::showText(event->globalPosition().toPoint(), content.isEmpty() ? "" : tooltip(content),
                     this);
}

void Canvas::mousePressEvent(QMouseEvent* event) {
  pressed_at_ = event->position().toPoint();
  QCustomPlot::mousePressEvent(event);
}

void Canvas::mouseReleaseEvent(QMouseEvent* event) {
  QCustomPlot::mouseReleaseEvent(event);
  const QPoint at = event->position().toPoint();
  const bool dragged = (at - pressed_at_).manhattanLength() > 3;
  if (event->button() == Qt::LeftButton && !dragged && live_area().contains(at) && on_click) {
    on_click(coordinates_of(at));
  }
}

}  // namespace kvlens
