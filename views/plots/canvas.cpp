#include "views/plots/canvas.h"

#include <QMenu>
#include <QTextDocument>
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

/// Short labels, and as many as fit the axis.
class Ticker : public QCPAxisTicker {
 public:
  explicit Ticker(const QCPAxis* axis) : axis_(axis) { setTickStepStrategy(tssReadability); }

  void generate(const QCPRange& range, const QLocale& locale, QChar format, int precision,
                QVector<double>& ticks, QVector<double>* /*sub_ticks*/,
                QVector<QString>* labels) override {
    const QRect area = axis_->axisRect()->outerRect();
    const int line = QFontMetrics(axis_->tickLabelFont()).height();
    setTickCount(std::clamp(axis_->orientation() == Qt::Horizontal ? area.width() / (5 * line)
                                                                   : area.height() / (3 * line),
                            3, 10));
    QCPAxisTicker::generate(range, locale, format, precision, ticks, nullptr, labels);
  }

 protected:
  QString getTickLabel(double tick, const QLocale& /*locale*/, QChar /*format*/,
                       int /*precision*/) override {
    return QString::number(tick).replace("e-0", "e-").replace("e+0", "e");
  }

 private:
  const QCPAxis* axis_;
};

/// Powers of ten over a wide range, 1-2-5 over a few decades, and even steps within one.
class LogTicker : public Ticker {
 public:
  using Ticker::Ticker;

 protected:
  QVector<double> createTickVector(double step, const QCPRange& range) override {
    const double decades = std::log10(range.upper / range.lower);
    if (decades < 0.9) return Ticker::createTickVector(step, range);
    const int stride = static_cast<int>(std::ceil(decades / (tickCount() + 1)));
    const bool subdivided = 3 * decades <= tickCount() + 3;
    QVector<double> ticks;
    for (int power = static_cast<int>(std::floor(std::log10(range.lower)));
         power <= std::log10(range.upper); ++power) {
      if (power % stride != 0) continue;
      const double decade = std::pow(10.0, power);
      ticks << decade;
      if (subdivided) ticks << 2 * decade << 5 * decade;
    }
    return ticks;
  }
};

class Log2Ticker : public Ticker {
 public:
  using Ticker::Ticker;

 protected:
  QVector<double> createTickVector(double /*step*/, const QCPRange& range) override {
    const double stride = std::ceil(std::log2(range.upper / range.lower) / (tickCount() + 2));
    QVector<double> ticks;
    for (int power = std::max(qCeil(std::log2(range.lower)), 0); power <= std::log2(range.upper);
         power += static_cast<int>(stride)) {
      ticks << std::exp2(power);
    }
    return ticks;
  }
  QString getTickLabel(double tick, const QLocale& /*locale*/, QChar /*format*/,
                       int /*precision*/) override {
    return in_kibi(qRound64(tick));
  }
};

class IntegerTicker : public Ticker {
 public:
  IntegerTicker(const QCPAxis* axis, std::function<QString(int)> label)
      : Ticker(axis), label_(std::move(label)) {}

 protected:
  double getTickStep(const QCPRange& range) override {
    return std::max(1.0, std::floor(Ticker::getTickStep(range)));
  }
  QString getTickLabel(double tick, const QLocale& /*locale*/, QChar /*format*/,
                       int /*precision*/) override {
    return label_ ? label_(qRound(tick)) : QString::number(qRound(tick));
  }

 private:
  std::function<QString(int)> label_;
};

class OwnTicker : public QCPAxisTicker {
 public:
  OwnTicker(const QCPAxis* axis, std::function<QMap<double, QString>(double)> ticks_for)
      : axis_(axis), ticks_for_(std::move(ticks_for)) {}

  void generate(const QCPRange& range, const QLocale& /*locale*/, QChar /*format*/,
                int /*precision*/, QVector<double>& ticks, QVector<double>* /*sub_ticks*/,
                QVector<QString>* labels) override {
    // The axes have not been laid out yet, but the plot has its size.
    const int pixels = std::max(axis_->parentPlot()->viewport().width(), 1);
    const double label = 2.7 * QFontMetrics(axis_->tickLabelFont()).height();
    const QMap<double, QString> all = ticks_for_(range.size() * label / pixels);
    ticks.clear();
    if (labels != nullptr) labels->clear();
    for (auto tick = all.lowerBound(range.lower); tick != all.upperBound(range.upper); ++tick) {
      ticks << tick.key();
      if (labels != nullptr) *labels << tick.value();
    }
  }

 private:
  const QCPAxis* axis_;
  std::function<QMap<double, QString>(double)> ticks_for_;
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
  apply_theme();
}

void Canvas::set_heading(const QString& title, const QString& legend) {
  title_->setText(title);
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

void Canvas::paint_page(QCPPainter& painter, QSize size, const QString& source) {
  constexpr int kMargin = 8;
  const auto write = [&](const QString& html, bool at_foot) {
    QTextDocument words;
    words.setDefaultFont(font());
    words.setHtml(
        QString("<div style='color:%1'>%2</div>").arg(palette().text().color().name(), html));
    words.setTextWidth(size.width() - 2 * kMargin);
    const int height = qCeil(words.size().height());
    painter.save();
    painter.translate(kMargin, at_foot ? size.height() - height : 0);
    words.drawContents(&painter);
    painter.restore();
    return height;
  };
  painter.setMode(QCPPainter::pmNoCaching);
  painter.fillRect(QRect({}, size), palette().base());
  const int head = write("<b>" + title().toHtmlEscaped() + "</b><br>" + legend_->text(), false);
  const int foot = write("<small>" + source.toHtmlEscaped() + "</small>", true);
  painter.translate(kMargin, head);
  toPainter(&painter, size.width() - 2 * kMargin,
            std::max(size.height() - head - foot, minimumHeight()));
  replot(rpQueuedReplot);  // which lays it out for the screen again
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

void Canvas::use_linear_ticks(QCPAxis* axis) {
  axis->setScaleType(QCPAxis::stLinear);
  axis->setTicker(QSharedPointer<Ticker>::create(axis));
}

void Canvas::use_log_ticks(QCPAxis* axis) {
  axis->setScaleType(QCPAxis::stLogarithmic);
  axis->setTicker(QSharedPointer<LogTicker>::create(axis));
}

void Canvas::use_log2_ticks(QCPAxis* axis) {
  axis->setScaleType(QCPAxis::stLogarithmic);
  axis->setTicker(QSharedPointer<Log2Ticker>::create(axis));
}

void Canvas::use_integer_ticks(QCPAxis* axis, std::function<QString(int)> label) {
  axis->setScaleType(QCPAxis::stLinear);
  axis->setTicker(QSharedPointer<IntegerTicker>::create(axis, std::move(label)));
}

void Canvas::use_own_ticks(QCPAxis* axis, std::function<QMap<double, QString>(double)> ticks_for) {
  axis->setScaleType(QCPAxis::stLinear);
  axis->setTicker(QSharedPointer<OwnTicker>::create(axis, std::move(ticks_for)));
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
