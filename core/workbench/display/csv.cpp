#include "core/workbench/display/csv.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/base/text.h"

namespace kvlens {
namespace {

class CsvWriter {
 public:
  explicit CsvWriter(const std::string& source) : source_(source) {}

  /// NaN is an empty field.
  void add(double value) { text_ += std::isnan(value) ? "," : fmt::format("{},", value); }
  void add(std::string_view words) { text_ += field_of(words) + ","; }
  void end_row() {
    if (rows_ < 2) text_ += rows_ == 0 ? "Source" : field_of(source_);
    text_ += "\r\n";
    ++rows_;
  }
  template <typename... Fields>
  void add_row(const Fields&... fields) {
    (add(fields), ...);
    end_row();
  }
  std::string finish() { return std::move(text_); }

 private:
  static std::string field_of(std::string_view words) {
    std::string line(words);
    std::ranges::replace_if(
        line, [](unsigned char letter) { return letter < ' '; }, ' ');
    std::string field(trimmed(line));
    if (field.find_first_of("=+-@") == 0) field.insert(0, "'");
    // Where the comma is the decimal mark, spreadsheets split at semicolons.
    if (field.find_first_of("\",;") == std::string::npos) return field;
    return "\"" + replace_all(field, "\"", "\"\"") + "\"";
  }

  const std::string& source_;
  std::string text_;
  size_t rows_ = 0;
};

}  // namespace

std::string csv_text(const Table& table, const std::string& source) {
  CsvWriter csv(source);
  for (const Column& column : table.columns)
    csv.add(column.unit.empty() ? column.heading
                                : fmt::format("{} ({})", column.heading, column.unit));
  csv.end_row();
  for (const std::vector<Cell>& row : table.rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      if (table.columns[i].kind == Column::Kind::number) {
        csv.add(row[i].value.value_or(NAN));
      } else {
        csv.add(row[i].text);
      }
    }
    csv.end_row();
  }
  return csv.finish();
}

std::string csv_text(const Chart& chart, const std::string& source) {
  CsvWriter csv(source);
  csv.add_row("Series", chart.x.label, chart.y.label, "Low", "High", "Note");
  for (const Series& series : chart.series) {
    const bool has_band = !series.low.empty();
    for (size_t i = 0; i < series.x.size(); ++i) {
      csv.add_row(series.name, series.x[i], series.y[i], has_band ? series.low[i] : NAN,
                  has_band ? series.high[i] : NAN, replace_all(series.note(i), "\n", "; "));
    }
  }
  for (const VerticalLines& lines : chart.lines) {
    for (const double x : lines.x) csv.add_row(lines.name, x, "", "", "", "");
  }
  for (const ShadedRanges& kind : chart.ribbon) {
    for (const AxisRange range : kind.ranges)
      csv.add_row(kind.name, range.middle(), "", "", "", "");
  }
  return csv.finish();
}

std::string csv_text(const Map& map, const std::string& source) {
  CsvWriter csv(source);
  csv.add_row(map.x_label, map.y_label, "Value", "Note");
  for (int column = 0; column < map.columns(); ++column) {
    const std::string column_label = map.column_label(column);
    const std::string note = joined_distinct(
        std::array<std::string, 2>{map.layout.empty() ? "" : map.layout[column].note,
                                   map.is_hatched(column) ? "ignored" : ""},
        "; ");
    if (map.is_gap(column)) {
      csv.add_row(column_label, "", "", note);
      continue;
    }
    for (int row = 0; row < map.rows; ++row) {
      csv.add_row(column_label, map.row_label(row), map.at(column, row),
                  map.cell_labels.empty() ? note : map.cell_labels[column * map.rows + row]);
    }
  }
  return csv.finish();
}

}  // namespace kvlens
