#pragma once

// A heat map as data. The window draws it with QCustomPlot, and the report as SVG.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/workbench/display/chart.h"

namespace kvlens {

struct ColourScale {
  enum class Kind { log, linear, diverging };

  Kind kind = Kind::log;
  double low = 0.1;
  double high = 1;

  std::span<const Rgb> stops() const;
  /// From 0 at `low` to 1 at `high`, and no further.
  double share_of(double value) const;
  /// Whether the value gets no colour: NaN, or zero on a log scale.
  bool is_blank(double value) const;
  /// For text on a cell of this value, which is not blank.
  Rgb text_colour(double value) const { return share_of(value) < 0.6 ? 0xFFFFFF : 0x000000; }
  bool operator==(const ColourScale&) const = default;
};

struct MapCell {
  int column = 0;
  int row = 0;

  bool operator==(const MapCell&) const = default;
};

/// For a map whose columns are not all alike.
struct MapColumn {
  enum class Role {
    major,
    minor,  ///< it is named on the axis only where the major ones leave room
    gap     ///< it only keeps a place
  };

  Role role = Role::major;
  AxisRange range{};   ///< on the x axis, where each begins as the one before ends
  std::string note{};  ///< for CSV
};

/// A grid of numbers. NaN is no data, and infinity an overflow. Its functions own all that they
/// read.
struct Map {
  std::string title;
  std::string x_label{};
  std::string y_label{};
  int rows = 0;
  std::vector<double> values{};  ///< column by column
  std::vector<bool> hatched{};   ///< for each column; may be empty
  std::optional<MapCell> selected{};
  std::vector<int> linked{};        ///< columns whose cell in the selected row is marked too
  std::vector<MapColumn> layout{};  ///< for each column; if empty, column i is 1 wide, around i
  Ribbon ribbon{};
  bool shows_ribbon_legend = true;  ///< in the window, where room is short
  ColourScale scale{};
  bool shows_scale = true;
  std::string legend{};
  std::string placeholder{};               ///< shown instead of the map, if not empty
  std::vector<std::string> cell_labels{};  ///< in the order of the values; may be empty
  std::function<std::string(int)> column_label = [](int i) { return std::to_string(i); };
  std::function<std::string(int)> row_label = [](int i) { return std::to_string(i); };
  std::function<std::string(int column, int row, double value)> hover{};
  FigureSubject subject{};

  int columns() const { return rows == 0 ? 0 : static_cast<int>(values.size()) / rows; }
  double at(int column, int row) const { return values[static_cast<size_t>(column) * rows + row]; }
  bool is_hatched(int column) const { return !hatched.empty() && hatched[column]; }
  MapColumn::Role role_of(int column) const {
    return layout.empty() ? MapColumn::Role::major : layout[column].role;
  }
  bool is_gap(int column) const { return role_of(column) == MapColumn::Role::gap; }
  AxisRange range_of(int column) const {
    return layout.empty() ? AxisRange{column - 0.5, column + 0.5} : layout[column].range;
  }
  AxisRange x_range() const;
  /// The nearest one. There must be some.
  int column_at(double x) const;
  /// Those to name on the axis, left to right, no closer to each other than `spacing` in x.
  std::vector<int> labelled_columns(double spacing) const;
};

/// Gives the maps one scale that spans them all.
void share_scale(std::span<Map> maps, ColourScale::Kind kind);
/// With a scale of its own.
Map scaled(Map map, ColourScale::Kind kind);

}  // namespace kvlens
