#include "core/workbench/display/chart.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/base/text.h"
#include "core/workbench/display/format.h"

namespace kvlens {
namespace {

AxisRange range_of(const Axis& axis, std::span<const Series> all,
                   std::initializer_list<std::vector<double> Series::*> fields, bool from_zero) {
  const bool log = axis.is_logarithmic();
  double low = INFINITY;
  double high = -INFINITY;
  for (const Series& series : all) {
    for (const auto field : fields) {
      for (const double value : series.*field) {
        if (!std::isfinite(value) || (log && value <= 0)) continue;
        low = std::min(low, value);
        high = std::max(high, value);
      }
    }
  }
  if (low > high) return {log ? 0.1 : 0, 1};
  low = std::clamp(axis.floor.value_or(low), low, high);
  if (log) {
    const double room = std::max(std::pow(high / low, 0.06), 1.1);
    return {low / room, high * room};
  }
  if (from_zero && low >= 0) return {0, high > 0 ? high * 1.08 : 1};
  const double room =
      std::max((high - low) * 0.02, axis.scale == Axis::Scale::integer || low == high ? 0.6 : 0);
  return {low - room, high + room};
}

const char* symbol_of(const Series& series) {
  constexpr std::array kServed{"━", "╍", "■", "■", "▨", "●", "●", "■", "◆"};
  constexpr std::array kUnserved{"·○·", "-··", "□", "□", "□", "○", "○", "□", "◇"};
  return (series.unserved ? kUnserved : kServed)[static_cast<size_t>(series.style)];
}

/// How the unserved plans among these are drawn; null if none is.
const char* unserved_look(std::span<const Series> all) {
  bool dotted = false;
  bool hollow = false;
  for (const Series& series : all) {
    for (size_t i = 0; i < series.y.size(); ++i) {
      if (std::isfinite(series.y[i]) && series.is_unserved(i))
        (series.has_markers() || series.has_bars() ? hollow : dotted) = true;
    }
  }
  return dotted && hollow ? "Dotted or hollow" : dotted ? "Dotted" : hollow ? "Hollow" : nullptr;
}

}  // namespace

double Series::bar_width() const {
  double step = x.size() > 1 ? INFINITY : 1;
  for (size_t i = 1; i < x.size(); ++i) step = std::min(step, x[i] - x[i - 1]);
  return 0.85 * std::min(step, widest_bar.value_or(step));
}

double Series::marker_size(size_t point) const {
  constexpr size_t kLongestMarkedLine = 48;
  const double hole = is_unserved(point) ? 2 : 0;  // the smallest markers have no room for one
  switch (style) {
    case Style::line: return x.size() <= kLongestMarkedLine ? 4 + hole : 0;
    case Style::dots: return 3 + hole;
    case Style::circles:
    case Style::squares: return 7;
    case Style::diamonds: return 11;
    default: return 0;
  }
}

std::string Series::note(size_t point) const {
  return joined_distinct(std::array<std::string, 2>{tooltips.empty() ? "" : tooltips[point],
                                                    is_unserved(point) ? kUnservedNote : ""},
                         "\n");
}

std::vector<LegendEntry> ribbon_legend(const Ribbon& ribbon) {
  std::vector<LegendEntry> entries;
  entries.reserve(ribbon.size());
  for (const ShadedRanges& kind : ribbon) entries.push_back({"▬", kind.colour, kind.name});
  return entries;
}

std::vector<LegendEntry> Chart::legend_entries() const {
  if (!custom_legend.empty()) return custom_legend;
  std::vector<LegendEntry> entries;
  entries.reserve(series.size() + lines.size() + shades.size());
  for (const Series& one : series) entries.push_back({symbol_of(one), one.colour, one.name});
  for (const VerticalLines& one : lines)
    entries.push_back({one.faint ? "┆" : "┃", one.colour, one.name});
  for (const ShadedRanges& one : shades) entries.push_back({"▒", one.colour, one.name});
  std::ranges::move(ribbon_legend(ribbon), std::back_inserter(entries));
  std::erase_if(entries, [](const LegendEntry& entry) { return entry.name.empty(); });
  return entries;
}

std::vector<LegendEntry> Chart::legend() const {
  std::vector<LegendEntry> entries = legend_entries();
  if (const char* look = unserved_look(series))
    entries.push_back(
        {"", Colour::text(), fmt::format("{}: the engine cannot serve the plan.", look)});
  return entries;
}

std::string Chart::hover_text(double at_x, double at_y) const {
  if (hover) return hover(at_x, at_y);
  std::vector<std::string> values;
  for (const Series& one : series) {
    if (one.name.empty() || one.x.empty() || !one.tooltips.empty()) continue;
    const size_t nearest = nearest_index(one.x, at_x);
    if (values.empty()) {
      const bool is_whole = x.scale == Axis::Scale::integer || x.scale == Axis::Scale::log2;
      values.push_back(fmt::format("{}: {:.{}g}", x.label, one.x[nearest], is_whole ? 9 : 4));
    }
    values.push_back(one.name + ": " + number_text(one.y[nearest], 6));
  }
  return joined(values, "\n");
}

AxisRange Chart::x_range() const {
  const AxisRange data = range_of(x, series, {&Series::x}, false);
  // A ribbon may widen the axis, but not so far that the data are squeezed into a corner.
  const double most = std::max(data.size() / 4, 4.0);
  AxisRange all = data;
  for (const ShadedRanges& kind : ribbon) {
    for (const AxisRange range : kind.ranges)
      all = {std::min(all.low, range.low), std::max(all.high, range.high)};
  }
  return {std::max(all.low, data.low - most), std::min(all.high, data.high + most)};
}

AxisRange Chart::y_range() const { return range_of(y, series, {&Series::y, &Series::high}, true); }

std::vector<double> counting(size_t count, double first) {
  std::vector<double> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

size_t nearest_index(std::span<const double> values, double target) {
  return std::ranges::min_element(values, {}, [&](double one) { return std::abs(one - target); }) -
         values.begin();
}

}  // namespace kvlens
