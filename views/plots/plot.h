#pragma once

#include "core/workbench/display/chart.h"
#include "views/plots/figure.h"

namespace kvlens {

/// Draws a `Chart`.
class Plot : public Figure {
  Q_OBJECT

 public:
  enum class Zoom { reset, keep };

  Plot();

  void set_chart(Chart chart, Zoom zoom = Zoom::reset);
  const Chart& chart() const { return chart_; }
  /// In this widget's coordinates.
  QPoint place_of(int series, int index) const;

 signals:
  void clicked(double x);
  void point_clicked(int series, int index);

 protected:
  std::string csv_with(const std::string& source) const override;
  std::unique_ptr<Figure> twin() const override;

 private:
  void fit_axes(Zoom zoom);
  void draw_series();
  /// The series and the index of a point with a tooltip, if one is near.
  std::optional<std::pair<int, int>> point_near(QPointF point) const;

  Chart chart_;
};

}  // namespace kvlens
