#pragma once

// A table as data. The terminal, the window and the report each draw the same description.

#include <functional>
#include <vector>

#include "core/workbench/display/format.h"

namespace kvlens {

struct Column {
  /// Text is aligned left, and the others right. A compound figure, such as an interval, sorts by
  /// its value but is exported as its text.
  enum class Kind { number, compound, text };

  std::string heading;
  std::string explanation{};  ///< a sentence, for a tooltip
  Kind kind = Kind::number;
  std::string unit{};  ///< of the cells' values, which CSV names in the heading

  static Column of_text(std::string heading, std::string explanation = {}) {
    return {std::move(heading), std::move(explanation), Kind::text};
  }
  static Column in(std::string unit, std::string heading, std::string explanation) {
    return {std::move(heading), std::move(explanation), Kind::number, std::move(unit)};
  }
  bool is_left_aligned() const { return kind == Kind::text; }
};

struct Cell {
  std::string text = kNoFigure;
  std::optional<double> value{};  ///< unrounded, to sort by and to export; never NaN
  std::optional<int> preset{};    ///< whose colour to show
};

// Each gives a dash for nothing or NaN.
Cell number_cell(std::optional<double> value, int digits = 3);
Cell fixed_cell(std::optional<double> value, int decimals);
Cell percent_cell(std::optional<double> share);  ///< its value is in percent
Cell count_cell(std::optional<int64_t> count);
Cell bytes_cell(int64_t bytes);
Cell duration_cell(std::optional<double> seconds);
Cell interval_cell(Interval interval);
/// Marked with "≈".
Cell estimated(Cell cell);

struct Table {
  std::string title{};
  std::string caption{};  ///< what was measured or estimated, and on what
  std::vector<Column> columns{};
  std::vector<std::vector<Cell>> rows{};
  std::vector<std::string> notes{};  ///< sentences that go below it

  /// Adds a column with a row for each item.
  template <typename Items, typename CellOf>
  void add(Column column, const Items& items, CellOf cell_of) {
    auto item = items.begin();
    const std::function<Cell(size_t)> next = [&](size_t) { return std::invoke(cell_of, *item++); };
    const size_t row_count = items.size();
    add_by_row(std::move(column), row_count, next);
  }
  /// Adds a column, and asks for its cells from the first row on.
  void add_by_row(Column column, size_t row_count, const std::function<Cell(size_t)>& cell_of);
  /// There must be one with this heading.
  void remove_column(std::string_view heading);

  /// Adds each row's notes after the text of its first cell. Rows with the same note share its
  /// line, and a note that holds for all rows names none.
  void add_row_notes(const std::vector<std::vector<std::string>>& notes_by_row);
  /// The caption and the notes, a line for each.
  std::string caption_and_notes() const;
};

/// Breaks a heading in two at the space nearest its middle. With no space, the first is empty.
std::pair<std::string, std::string> heading_lines(const std::string& heading);

}  // namespace kvlens
