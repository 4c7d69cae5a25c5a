#pragma once

// The report's pictures. They take their ink from the page, so they suit light and dark.

#include <span>
#include <string>
#include <vector>

namespace kvlens {

std::string html_escaped(std::string_view text);
/// "#0072b2"
std::string series_colour(size_t index);

/// The ends of a logarithmic scale.
struct LogRange {
  double low = 0.1;
  double high = 1;

  /// Spans the finite values above zero.
  static LogRange of(std::span<const std::vector<double>> lists);
  /// From 0 at `low` to 1 at `high`.
  double share_of(double value) const;
};

/// A column of heads for each layer. Zero is blank, and infinity red.
std::string svg_heat_map(std::span<const int> layers, std::span<const std::vector<double>> columns,
                         LogRange range);
/// A line over the layers for each preset. Zero leaves a gap.
std::string svg_lines(std::span<const int> layers, std::span<const std::vector<double>> lines);

}  // namespace kvlens
