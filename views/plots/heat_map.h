#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "views/plots/figure.h"

class QCPColorScale;
class QCPPainter;

namespace kvlens {

struct ColourScale {
  enum class Kind { log, linear, diverging };

  Kind kind = Kind::log;
  double low = 0.1;
  double high = 1;

  bool operator==(const ColourScale&) const = default;
};

/// A grid of numbers. NaN is no data, infinity an overflow, and zero is blank on a log scale.
struct Map {
  QString title;
  QString x_label{};
  QString y_label{};
  int rows = 0;
  std::vector<double> values{};  ///< column by column
  std::vector<bool> hatched{};   ///< for each column; may be empty
  std::optional<QPoint> selected{};
  ColourScale scale{};
  bool shows_scale = true;
  QString legend{};
  QString placeholder{};   ///< shown instead of the map, if not empty
  QStringList captions{};  ///< written in the cells, in the order of the values
  std::function<QString(int column)> column_label{};
  std::function<QString(int row)> row_label{};
  std::function<QString(int column, int row, double value)> hover{};

  int columns() const { return rows == 0 ? 0 : static_cast<int>(values.size()) / rows; }
  double at(int column, int row) const { return values[static_cast<size_t>(column) * rows + row]; }
};

/// Gives the maps one scale that spans them all, and shows it beside the last.
void share_scale(std::span<Map> maps, ColourScale::Kind kind);

/// Draws a `Map`. Cells that share a pixel show the largest magnitude among them.
class HeatMap : public Figure {
  Q_OBJECT

 public:
  HeatMap();

  void set_map(Map map);
  const Map& map() const { return map_; }
  /// In this widget's coordinates.
  QPoint centre_of(int column, int row) const;

 signals:
  void clicked(int column, int row);

 protected:
  CsvRows rows() const override;

 private:
  QRectF area_of(int column, int row, int columns = 1, int rows = 1) const;
  QPoint cell_at(QPointF point) const;
  void paint_cells(QCPPainter& painter) const;
  void paint_captions(QCPPainter& painter) const;
  void paint_marks(QCPPainter& painter) const;

  QCPColorScale* scale_;
  Map map_;
};

}  // namespace kvlens
