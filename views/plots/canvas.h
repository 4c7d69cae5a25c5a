#pragma once

// The only door to QCustomPlot. Views describe what to draw with `Chart` and `Map` instead.

#include <qcustomplot.h>

#include <functional>

#include "core/workbench/display/chart.h"

namespace kvlens {

/// To the left and right of a canvas in an exported picture.
constexpr int kPageMargin = 8;

/// A themed plot under a heading, with hover text, clicks and an empty state.
class Canvas : public QCustomPlot {
 public:
  /// Lays itself and its heading out in `owner`.
  explicit Canvas(QWidget* owner);

  /// `legend` is rich text. `hint` is shown after the title, but is no part of it.
  void set_heading(const QString& title, const QString& legend = {}, const QString& hint = {});
  /// While this is not empty it stands in place of the plot.
  void set_placeholder(const QString& message);

  QString title() const { return accessibleName(); }
  QString legend_html() const { return legend_->text(); }
  /// For a right click, and for a button beside the title.
  void set_menu(QMenu* menu);
  /// The plot without its heading. This changes the layout, so the canvas must not be on screen.
  void paint_at_size(QCPPainter& painter, QSize size);

  /// Ctrl with the wheel zooms these ways, dragging pans, and a double click resets.
  void allow_zoom(Qt::Orientations ways);
  /// The ranges that show everything. A zoom stays if asked to.
  void fit(const QCPRange& x, const QCPRange& y, bool keep_zoom);
  void zoom_like(const Canvas& other);
  void reset_zoom();

  /// Adds drawing of one's own to a QCustomPlot layer, clipped to the axes.
  void paint_on(const QString& layer, std::function<void(QCPPainter&)> paint);
  /// In the margin above the axes.
  void paint_ribbon(QCPPainter& painter, const Ribbon& ribbon) const;
  void apply_theme(QCPAxis* axis) const;
  /// As rich text, in the theme's colours.
  static QString legend_of(std::span<const LegendEntry> entries);

  /// Both take plot coordinates. Hover text is plain.
  std::function<QString(QPointF)> hover_text;
  std::function<void(QPointF)> on_click;
  /// Renews the colours of whatever was added. A hidden plot waits until it is shown.
  std::function<void()> on_theme_change;

 protected:
  bool event(QEvent* event) override;
  void resizeEvent(QResizeEvent* event) override;
  void mouseMoveEvent(QMouseEvent* event) override;
  void mouseDoubleClickEvent(QMouseEvent* event) override;
  void wheelEvent(QWheelEvent* event) override;
  void mousePressEvent(QMouseEvent* event) override;
  void mouseReleaseEvent(QMouseEvent* event) override;

 private:
  void apply_theme();
  void cover_margins(QCPPainter& painter) const;
  /// The axes' rectangle, with the ribbon above it.
  QRect live_area() const;
  QPointF coordinates_of(QPointF pixel) const;

  QLabel* title_;
  QLabel* legend_ = new QLabel;
  QLabel* placeholder_;
  QStackedLayout* pages_ = new QStackedLayout;
  QToolButton* menu_button_ = new QToolButton;
  bool is_theme_stale_ = false;
  QPoint pressed_at_;
  QCPRange whole_x_;
  QCPRange whole_y_;
};

}  // namespace kvlens
