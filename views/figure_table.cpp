#include "views/figure_table.h"

#include <QClipboard>
#include <QGuiApplication>
#include <QHeaderView>
#include <QScrollBar>

#include "core/workbench/display/csv.h"
#include "views/theme.h"
#include "views/widgets.h"
#include "views/wording.h"

namespace kvlens {
namespace {

constexpr int kLettersKept = 18;  // of the wide column, before the table rather scrolls
/// With at least this many columns, headings take two lines even if one would fit.
constexpr int kManyColumns = 7;

class FigureItem : public QTableWidgetItem {
 public:
  FigureItem(const Cell& cell, const Column& column, int source_row)
      : QTableWidgetItem(kvlens::text(cell.text)), value_(cell.value), source_row_(source_row) {
    setTextAlignment(Qt::AlignVCenter |
                     (column.is_left_aligned() ? Qt::AlignLeft : Qt::AlignRight));
    if (cell.preset) setIcon(theme::swatch(*cell.preset));
    if (column.is_left_aligned()) setToolTip(tooltip(text()));  // it may be cut short
  }

  /// Its row in the `Table`, however the widget is sorted.
  int source_row() const { return source_row_; }
  bool operator<(const QTableWidgetItem& other) const override {
    const std::optional<double>& theirs = static_cast<const FigureItem&>(other).value_;
    return value_ || theirs ? value_ < theirs : text() < other.text();
  }

 private:
  std::optional<double> value_;
  int source_row_;
};

}  // namespace

FigureTable::FigureTable(Sorting sorting, int wide_column) : wide_column_(wide_column) {
  setEditTriggers(NoEditTriggers);
  setSelectionMode(NoSelection);
  setFocusPolicy(Qt::NoFocus);
  setShowGrid(false);
  setWordWrap(false);
  setAlternatingRowColors(true);
  setVerticalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
  setHorizontalScrollMode(ScrollPerPixel);
  verticalHeader()->hide();
  verticalHeader()->setDefaultSectionSize(fontMetrics().height() + 7);
  horizontalHeader()->setSectionResizeMode(QHeaderView::Fixed);
  horizontalHeader()->setSortIndicator(-1, Qt::AscendingOrder);
  setSortingEnabled(sorting == Sorting::on);
  connect(this, &QTableWidget::itemClicked, this, [this](const QTableWidgetItem* clicked) {
    emit row_clicked(static_cast<const FigureItem*>(clicked)->source_row());
  });
  setContextMenuPolicy(Qt::ActionsContextMenu);
  named("copy_table", addAction("&Copy the table", this,
                                [this] { QGuiApplication::clipboard()->setText(csv()); }));
  fit();
}

void FigureTable::set_table(Table table) {
  table_ = std::move(table);
  setToolTip(wrapping_tooltip(text(table_.caption)));
  setColumnCount(static_cast<int>(table_.columns.size()));
  const bool sortable = isSortingEnabled();
  setSortingEnabled(false);  // or rows would move while they are filled
  setRowCount(static_cast<int>(table_.rows.size()));
  for (int row = 0; row < rowCount(); ++row) {
    for (int column = 0; column < columnCount(); ++column)
      setItem(row, column, new FigureItem(table_.rows[row][column], table_.columns[column], row));
  }
  setSortingEnabled(sortable);
  one_line_width_ = show_headings(false);
  fit();
}

int FigureTable::show_headings(bool in_two_lines) {
  has_two_lines_ = in_two_lines;
  for (int i = 0; i < columnCount(); ++i) {
    const Column& column = table_.columns[i];
    const auto [upper, lower] = heading_lines(column.heading);
    const bool is_broken = in_two_lines && !upper.empty();
    auto* heading =
        new QTableWidgetItem(is_broken ? text(upper) + '\n' + text(lower) : text(column.heading));
    if (column.is_left_aligned()) heading->setTextAlignment(Qt::AlignVCenter | Qt::AlignLeft);
    heading->setToolTip(text(column.explanation));
    if (i == 0 && column.explanation.empty() && isSortingEnabled())
      heading->setToolTip("Click a heading to sort by it");
    setHorizontalHeaderItem(i, heading);
    // Qt's own fit leaves a sorting arrow as much room as the heading is high.
    const int letters = fontMetrics().size(0, heading->text()).width();
    setColumnWidth(i, std::max(sizeHintForColumn(i) + 4,
                               letters + (isSortingEnabled() ? fontMetrics().height() : 4) + 6));
  }
  wide_width_ =
      std::min(columnWidth(wide_column_), kLettersKept * fontMetrics().averageCharWidth());
  return horizontalHeader()->length() + 2 * frameWidth();
}

QString FigureTable::csv() const {
  Table sorted = table_;
  for (int row = 0; row < rowCount(); ++row)
    sorted.rows[row] = table_.rows[static_cast<const FigureItem*>(item(row, 0))->source_row()];
  return text(csv_text(sorted, source_.toStdString()));
}

void FigureTable::resizeEvent(QResizeEvent* event) {
  QTableWidget::resizeEvent(event);
  fit();
}

void FigureTable::fit() {
  const bool needs_two_lines = columnCount() >= kManyColumns || one_line_width_ > width();
  if (needs_two_lines != has_two_lines_) show_headings(needs_two_lines);
  const int room =
      width() - 2 * frameWidth() - horizontalHeader()->length() + columnWidth(wide_column_);
  setColumnWidth(wide_column_, std::max(room, wide_width_));
  setFixedHeight(horizontalHeader()->sizeHint().height() + verticalHeader()->length() +
                 2 * frameWidth() +
                 (room < wide_width_ ? horizontalScrollBar()->sizeHint().height() : 0));
}

}  // namespace kvlens
