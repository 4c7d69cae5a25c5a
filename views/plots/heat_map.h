#pragma once

#include "core/workbench/display/map.h"
#include "views/plots/figure.h"

class QCPColorScale;
class QCPPainter;

namespace kvlens {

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
  std::string csv_with(const std::string& source) const override;
  std::unique_ptr<Figure> twin() const override;

 private:
  QRectF area_of(int column, int row, int columns = 1, int rows = 1) const;
  QPoint cell_at(QPointF point) const;
  void set_up_columns();
  void show_heading();
  void paint_cells(QCPPainter& painter) const;
  /// These must be equally wide.
  void paint_columns(QCPPainter& painter, int first, int count) const;
  void paint_selection(QCPPainter& painter) const;
  void paint_cell_labels(QCPPainter& painter) const;
  void paint_marks(QCPPainter& painter) const;

  QCPColorScale* scale_;
  Map map_;
};

}  // namespace kvlens
