#include "app/cli/console.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "core/base/text.h"
#include "core/plan/preset/preset_library.h"

namespace kvlens::cli {

namespace {

using Clock = std::chrono::steady_clock;

constexpr int kBarCells = 24;
constexpr std::chrono::milliseconds kRedrawAfter{80};

void clear_progress() {
  if (isatty(STDERR_FILENO) != 0) fmt::print(stderr, "\r\033[K");
}

/// Draws a stage's bar on one line, with an estimate of the time that is left.
class ProgressLine {
 public:
  void operator()(const std::string& stage, int64_t done, int64_t total) {
    const Clock::time_point now = Clock::now();
    if (stage != stage_ || done < first_done_) {
      *this = {};
      stage_ = stage;
      first_done_ = done;
    }
    if (now - drawn_ < kRedrawAfter) return;
    drawn_ = now;
    std::string line = stage;
    if (total > 0) {
      const int64_t full = std::clamp<int64_t>(kBarCells * done / total, 0, kBarCells);
      line = fmt::format("[{:=<{}}{: <{}}] {:3}%  {}", "", full, "", kBarCells - full,
                         100 * done / total, stage);
      const double seconds = std::chrono::duration<double>(now - started_).count();
      if (seconds > 2 && done > first_done_)
        line += fmt::format(", about {} left",
                            rough_duration(seconds * static_cast<double>(total - done) /
                                           static_cast<double>(done - first_done_)));
    }
    // A line that wraps could not be drawn over.
    winsize size{};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    fmt::print(stderr, "\r{:.{}}\033[K", printable(line), size.ws_col > 1 ? size.ws_col - 1 : 79);
  }

 private:
  std::string stage_;
  int64_t first_done_ = 0;
  Clock::time_point started_ = Clock::now();
  Clock::time_point drawn_;
};

}  // namespace

Progress console_progress() {
  if (isatty(STDERR_FILENO) == 0) return {};
  static ProgressLine line;
  return {.report = std::ref(line)};
}

void print_warnings(std::span<const std::string> warnings) {
  for (const std::string& warning : warnings) print_status("warning: " + warning);
}

void print_warnings(const std::string& preset, std::vector<std::string> warnings) {
  for (std::string& warning : warnings) warning = fmt::format("{}: {}", preset, warning);
  print_warnings(warnings);
}

void print_status(const std::string& line) {
  clear_progress();
  fmt::print(stderr, "{}\n", printable(line));
}

void print_line(const std::string& line) {
  clear_progress();
  fmt::print("{}\n", printable(line));
}

void print_json(const nlohmann::ordered_json& value) {
  print_line(value.dump(2, ' ', false, nlohmann::ordered_json::error_handler_t::replace));
}

void print_table(const Table& table) { print_line(terminal_text(table)); }

void print_tables(std::span<const Table> tables) { print_line(terminal_text(tables)); }

std::vector<std::string> labels_of(std::span<const ResolvedPreset> presets,
                                   const ModelShape& shape) {
  std::vector<std::string> labels;
  for (const ResolvedPreset& one : presets) labels.push_back(as_edited(one.preset, shape).name);
  return labels;
}

}  // namespace kvlens::cli
