#include "core/workbench/display/table.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/base/text.h"

namespace kvlens {
namespace {

bool is_figure(std::optional<double> value) { return value && !std::isnan(*value); }

}  // namespace

Cell number_cell(std::optional<double> value, int digits) {
  return is_figure(value) ? Cell{number_text(value, digits), value} : Cell();
}

Cell fixed_cell(std::optional<double> value, int decimals) {
  return value && std::isfinite(*value) ? Cell{fmt::format("{:.{}f}", *value, decimals), value}
                                        : number_cell(value);
}

Cell percent_cell(std::optional<double> share) {
  return is_figure(share) ? Cell{percent_text(share), 100 * *share} : Cell();
}

Cell count_cell(std::optional<int64_t> count) {
  return count ? Cell{count_text(*count), static_cast<double>(*count)} : Cell();
}

Cell bytes_cell(int64_t bytes) { return {byte_size(bytes), static_cast<double>(bytes)}; }

Cell duration_cell(std::optional<double> seconds) {
  return is_figure(seconds) ? Cell{duration_text(*seconds), seconds} : Cell();
}

Cell interval_cell(Interval interval) {
  return is_figure(interval.high) ? Cell{interval_text(interval), interval.high} : Cell();
}

Cell estimated(Cell cell) {
  if (cell.value) cell.text.insert(0, "≈ ");
  return cell;
}

void Table::add_by_row(Column column, size_t row_count,
                       const std::function<Cell(size_t)>& cell_of) {
  columns.push_back(std::move(column));
  rows.resize(row_count);
  for (size_t row = 0; row < row_count; ++row) rows[row].push_back(cell_of(row));
}

void Table::remove_column(std::string_view heading) {
  const auto index = std::ranges::find(columns, heading, &Column::heading) - columns.begin();
  columns.erase(columns.begin() + index);
  for (std::vector<Cell>& row : rows) row.erase(row.begin() + index);
}

void Table::add_row_notes(const std::vector<std::vector<std::string>>& notes_by_row) {
  struct SharedNote {
    std::string note;
    std::vector<std::string> names;
  };
  std::vector<SharedNote> shared;
  for (size_t row = 0; row < notes_by_row.size(); ++row) {
    for (const std::string& note : notes_by_row[row]) {
      auto same = std::ranges::find(shared, note, &SharedNote::note);
      if (same == shared.end()) same = shared.insert(same, {note, {}});
      same->names.push_back(rows[row].front().text);
    }
  }
  for (const auto& [note, names] : shared)
    notes.push_back(names.size() == rows.size() ? note : joined(names) + ": " + note);
}

std::string Table::caption_and_notes() const {
  return joined_distinct(std::array{caption, joined(notes, "\n")}, "\n");
}

std::pair<std::string, std::string> heading_lines(const std::string& heading) {
  const auto longer_line = [&](size_t space) {
    return std::max(space, heading.size() - space - 1);
  };
  size_t best = heading.find(' ');
  if (best == std::string::npos) return {"", heading};
  for (size_t space = best; space != std::string::npos; space = heading.find(' ', space + 1)) {
    if (longer_line(space) < longer_line(best)) best = space;
  }
  return {heading.substr(0, best), heading.substr(best + 1)};
}

}  // namespace kvlens
