#include "core/workbench/report/svg_plots.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "core/base/colours.h"
#include "core/base/portable.h"
#include "core/base/text.h"

namespace kvlens {
namespace {

// The plotting area within a picture of 480 by 260.
constexpr double kLeft = 52;
constexpr double kTop = 8;
constexpr double kWidth = 360;
constexpr double kHeight = 214;
constexpr int kShades = 64;

bool is_drawable(double value) { return std::isfinite(value) && value > 0; }

std::string viridis_at(double share) {
  const double place = share * (kViridis.size() - 1);
  const size_t below = std::min(static_cast<size_t>(place), kViridis.size() - 2);
  std::string colour = "#";
  for (const int shift : {16, 8, 0}) {
    colour += fmt::format("{:02x}", std::lround(std::lerp(kViridis[below] >> shift & 0xFF,
                                                          kViridis[below + 1] >> shift & 0xFF,
                                                          place - static_cast<double>(below))));
  }
  return colour;
}

std::string label(double x, double y, std::string_view anchor, const std::string& words) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y + 4, anchor,
                     words);
}

double middle_of(size_t index, size_t count) {
  return (static_cast<double>(index) + 0.5) / static_cast<double>(count);
}

/// Marks three values of the range, from the bottom up.
std::string range_labels(LogRange range, double x, std::string_view anchor) {
  std::string labels;
  for (const double share : {0.0, 0.5, 1.0}) {
    labels += label(x, kTop + kHeight * (1 - share), anchor,
                    fmt::format("{:.2g}", range.low * std::pow(range.high / range.low, share)));
  }
  return labels;
}

std::string picture_over(std::span<const int> layers, std::string content) {
  for (size_t i = 0; i < layers.size(); i += ceil_div<size_t>(layers.size(), 10)) {
    content += label(kLeft + kWidth * middle_of(i, layers.size()), kTop + kHeight + 10, "middle",
                     std::to_string(layers[i]));
  }
  return R"(<svg viewBox="0 0 480 260" role="img">)" + content +
         label(kLeft + kWidth / 2, kTop + kHeight + 26, "middle", "Layer") + "</svg>";
}

}  // namespace

std::string html_escaped(std::string_view text) {
  std::string safe(text);
  for (const auto& [raw, entity] :
       {std::pair{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}})
    safe = replace_all(safe, raw, entity);
  return safe;
}

std::string series_colour(size_t index) { return fmt::format("#{:06x}", kSeriesColours[index]); }

LogRange LogRange::of(std::span<const std::vector<double>> lists) {
  LogRange range{INFINITY, 0};
  for (const std::vector<double>& list : lists) {
    for (const double value : list) {
      if (is_drawable(value)) range = {std::min(range.low, value), std::max(range.high, value)};
    }
  }
  return range.high == 0 ? LogRange() : LogRange{std::min(range.low, range.high / 1.1), range.high};
}

double LogRange::share_of(double value) const {
  const double share = std::log(value / low) / std::log(high / low);
  return share > 0 ? std::min(share, 1.0) : 0;
}

std::string svg_heat_map(std::span<const int> layers, std::span<const std::vector<double>> columns,
                         LogRange range) {
  size_t rows = 1;
  std::map<std::string, std::string> cells_by_colour;  // a path for each keeps the file small
  for (size_t x = 0; x < columns.size(); ++x) {
    rows = std::max(rows, columns[x].size());
    for (size_t y = 0; y < columns[x].size(); ++y) {
      const double value = columns[x][y];
      if (!(value > 0)) continue;
      cells_by_colour[std::isinf(value)
                          ? "#d32f2f"
                          : viridis_at(std::round(range.share_of(value) * kShades) / kShades)] +=
          fmt::format("M{} {}h1v1h-1z", x, y);
    }
  }
  std::string content = fmt::format(
      R"svg(<g shape-rendering="crispEdges" transform="translate({} {}) scale({} {})"><rect width="{}" height="{}" class="blank"/>)svg",
      kLeft, kTop, kWidth / static_cast<double>(columns.size()),
      kHeight / static_cast<double>(rows), columns.size(), rows);
  for (const auto& [colour, cells] : cells_by_colour)
    content += fmt::format(R"(<path fill="{}" d="{}"/>)", colour, cells);
  content += "</g>";
  for (int shade = 0; shade < kShades; ++shade) {
    content += fmt::format(R"(<rect x="{}" y="{:.1f}" width="10" height="{:.1f}" fill="{}"/>)",
                           kLeft + kWidth + 8, kTop + kHeight * shade / kShades,
                           kHeight / kShades + 0.5, viridis_at(1 - middle_of(shade, kShades)));
  }
  for (size_t y = 0; y < rows; y += ceil_div<size_t>(rows, 10))
    content += label(kLeft - 5, kTop + kHeight * middle_of(y, rows), "end", std::to_string(y));
  return picture_over(layers, content + label(0, kTop + kHeight / 2, "start", "Head") +
                                  range_labels(range, kLeft + kWidth + 22, "start"));
}

std::string svg_lines(std::span<const int> layers, std::span<const std::vector<double>> lines) {
  const LogRange range = LogRange::of(lines);
  std::string content = fmt::format(R"(<rect x="{}" y="{}" width="{}" height="{}" class="blank"/>)",
                                    kLeft, kTop, kWidth, kHeight);
  for (size_t series = 0; series < lines.size(); ++series) {
    const std::vector<double>& values = lines[series];
    std::string path;
    double y = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      if (!is_drawable(values[i])) continue;
      y = kTop + kHeight * (1 - range.share_of(values[i]));
      path += fmt::format("{}{:.1f} {:.1f}h0", i > 0 && is_drawable(values[i - 1]) ? 'L' : 'M',
                          kLeft + kWidth * middle_of(i, values.size()), y);
    }
    if (path.empty()) continue;
    content +=
        fmt::format(R"(<path class="line" stroke="{}" d="{}"/>)", series_colour(series), path) +
        label(kLeft + kWidth + 6 + 11 * static_cast<double>(series), y, "start",
              {static_cast<char>('A' + series)});
  }
  return picture_over(layers, content + range_labels(range, kLeft - 5, "end"));
}

}  // namespace kvlens
