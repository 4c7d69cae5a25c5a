#include "app/cli/console.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include <algorithm>

namespace kvlens::cli {

void clear_progress() {
  if (isatty(STDERR_FILENO) != 0) fmt::print(stderr, "\r\033[K");
}

Progress console_progress() {
  if (isatty(STDERR_FILENO) == 0) return {};
  return {.report = [](const std::string& stage, int64_t done, int64_t total) {
    clear_progress();
    fmt::print(stderr, "{}{}", stage, total > 0 ? fmt::format(" {}%", 100 * done / total) : "");
  }};
}

void print_warnings(std::span<const std::string> warnings) {
  clear_progress();
  for (const std::string& warning : warnings) fmt::print(stderr, "warning: {}\n", warning);
}

void print_warnings(const std::string& preset, std::vector<std::string> warnings) {
  for (std::string& warning : warnings) warning = fmt::format("{}: {}", preset, warning);
  print_warnings(warnings);
}

void print_status(const std::string& line) {
  clear_progress();
  fmt::print(stderr, "{}\n", line);
}

void print_line(const std::string& line) {
  clear_progress();
  fmt::print("{}\n", line);
}

void print_json(const nlohmann::ordered_json& value) {
  print_line(value.dump(2, ' ', false, nlohmann::ordered_json::error_handler_t::replace));
}

void print_table(const Table& rows, size_t text_columns) {
  std::vector<size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      line += i < text_columns ? fmt::format("{:<{}}  ", row[i], widths[i])
                               : fmt::format("{:>{}}  ", row[i], widths[i]);
    }
    print_line(line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

}  // namespace kvlens::cli
