#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "views/plots/figure.h"

namespace kvlens {

struct Axis {
  enum class Scale { linear, log, doubling, whole };

  QString label;
  Scale scale = Scale::linear;
  std::optional<double> floor{};  ///< smaller values do not stretch the axis
};

/// `x` ascends, except for markers. NaN leaves a gap; a log axis draws zero on its lower edge.
struct Series {
  enum class Style { line, dashes, area, bars, hatched_bars, dots, circles, squares, diamonds };

  QString name;  ///< for the legend and the hover text; empty to be in neither
  QColor colour;
  Style style = Style::line;
  std::vector<double> x{};
  std::vector<double> y{};
  std::vector<double> low{};  ///< with `high`, a band around a line
  std::vector<double> high{};
  QStringList tips{};      ///< with these, each point can be hovered over and clicked by itself
  QStringList captions{};  ///< written beside the points, where there is room
};

/// Vertical marks. Where they crowd, strong ones shrink to ticks and faint ones give way.
struct Rules {
  QString name;
  QColor colour;
  bool faint = false;
  std::vector<double> x{};
};

struct Shade {
  QString name;
  QColor colour;
  std::vector<std::pair<double, double>> spans{};
};

struct Chart {
  QString title;
  Axis x{};
  Axis y{};
  std::vector<Series> series{};
  std::vector<Rules> rules{};
  std::vector<Shade> shades{};
  QString placeholder{};  ///< shown instead of the chart, if not empty
  QString legend{};       ///< replaces the series' names, where they are explained elsewhere
  /// By default, the values of all series nearest the pointer.
  std::function<QString(QPointF)> hover{};
};

/// first, first + 1, ...
std::vector<double> counting(size_t count, double first = 0);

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
  CsvRows rows() const override;

 private:
  void fit_axes(Zoom zoom);
  void add(const Series& series);
  QString nearest_values(QPointF point) const;
  /// The series and the index of a point with a tip, if one is near.
  std::optional<std::pair<int, int>> point_near(QPointF point) const;

  Chart chart_;
};

}  // namespace kvlens
