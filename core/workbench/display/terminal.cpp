#include "core/workbench/display/terminal.h"

#include <algorithm>
#include <tuple>

#include "core/base/text.h"

namespace kvlens {
namespace {

using TextRows = std::vector<std::vector<std::string>>;

constexpr std::string_view kColumnGap = "  ";
/// A wider table breaks its long headings in two.
constexpr size_t kComfortableWidth = 100;
constexpr size_t kShortHeading = 8;

/// UTF-8 continuation bytes are 10xxxxxx.
size_t character_count(std::string_view text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return byte >> 6 != 2; });
}

/// "Mean KL" gives "mean KL", but "KV cache" and "McNemar's p" stay.
std::string uncapitalized(const std::string& heading) {
  const std::string first_word = heading.substr(0, heading.find(' '));
  const std::string lower = lower_case(first_word);
  return sentence_case(lower) == first_word ? lower + heading.substr(lower.size()) : heading;
}

std::vector<size_t> column_widths(const TextRows& rows, size_t columns) {
  std::vector<size_t> widths(columns);
  for (const std::vector<std::string>& row : rows) {
    for (size_t i = 0; i < columns; ++i) widths[i] = std::max(widths[i], character_count(row[i]));
  }
  return widths;
}

/// One or two rows of headings, then the cells.
TextRows text_rows(const Table& table) {
  const size_t columns = table.columns.size();
  TextRows rows;
  for (const std::vector<Cell>& cells : table.rows) {
    std::vector<std::string>& row = rows.emplace_back();
    for (const Cell& cell : cells) row.push_back(replace_all(printable(cell.text), "\n", " "));
  }
  const std::vector<size_t> cell_widths = column_widths(rows, columns);
  std::vector<std::string> upper(columns);
  std::vector<std::string> lower;
  size_t width = 0;
  for (size_t i = 0; i < columns; ++i) {
    lower.push_back(uncapitalized(table.columns[i].heading));
    width += std::max(cell_widths[i], character_count(lower[i])) + kColumnGap.size();
  }
  for (size_t i = 0; width > kComfortableWidth && i < columns; ++i) {
    if (character_count(lower[i]) > std::max(cell_widths[i], kShortHeading))
      std::tie(upper[i], lower[i]) = heading_lines(lower[i]);
  }
  rows.insert(rows.begin(), lower);
  if (!std::ranges::all_of(upper, &std::string::empty)) rows.insert(rows.begin(), upper);
  return rows;
}

/// Joins the parts that are not empty.
std::string stacked(std::vector<std::string> parts, std::string_view separator) {
  std::erase(parts, "");
  return joined(parts, separator);
}

}  // namespace

std::string terminal_text(const Table& table) {
  const TextRows rows = text_rows(table);
  const std::vector<size_t> widths = column_widths(rows, table.columns.size());
  std::vector<std::string> lines;
  for (const std::vector<std::string>& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - character_count(row[i]), ' ');
      line += table.columns[i].is_left_aligned() ? row[i] + padding : padding + row[i];
      line += kColumnGap;
    }
    lines.push_back(line.substr(0, line.find_last_not_of(' ') + 1));
  }
  return stacked(
      {stacked({table.title, table.caption}, "\n"), joined(lines, "\n"), joined(table.notes, "\n")},
      "\n\n");
}

std::string terminal_text(std::span<const Table> tables) {
  std::vector<std::string> texts;
  for (const Table& table : tables) texts.push_back(terminal_text(table));
  return joined(texts, "\n\n");
}

}  // namespace kvlens
