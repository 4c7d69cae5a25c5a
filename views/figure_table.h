#pragma once

#include <QTableWidget>

#include "core/workbench/display/table.h"

namespace kvlens {

/// Draws the rows of a `Table`, as tall as they need. Its caption is the tooltip.
class FigureTable : public QTableWidget {
  Q_OBJECT

 public:
  enum class Sorting { off, on };

  /// One column takes the spare room.
  explicit FigureTable(Sorting sorting, int wide_column = 0);

  void set_table(Table table);
  const Table& table() const { return table_; }
  /// As for a `Figure`.
  void set_source(const QString& source) { source_ = source; }

 signals:
  /// By its place in the `Table`, however the widget is sorted.
  void row_clicked(int row);

 protected:
  void resizeEvent(QResizeEvent* event) override;

 private:
  /// Gives the width that the columns then need.
  int show_headings(bool in_two_lines);
  void fit();
  QString csv() const;

  Table table_;
  int wide_column_;
  int wide_width_ = 0;      // at least
  int one_line_width_ = 0;  // that the table needs with each heading on one line
  bool has_two_lines_ = false;
  QString source_;
};

}  // namespace kvlens
