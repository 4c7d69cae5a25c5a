#include "core/workbench/charts/by_layer.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/base/portable.h"

namespace kvlens {
namespace {

AxisRange range_around(LayerIndex index) { return {to_int(index) - 0.5, to_int(index) + 0.5}; }

std::string uncached_hover(const StackLayer& layer) {
  return fmt::format("Layer {}: {}\n{}", layer.index, layer.title, layer.details);
}

/// A gap is 1 wide. Caches get at least three times the gaps' room, and a reader half a cache's.
std::vector<MapColumn> layer_columns(const LayerStack& stack,
                                     std::span<const std::vector<double>> values) {
  using enum MapColumn::Role;
  std::vector<MapColumn> columns;
  for (const StackLayer& layer : stack.layers) {
    const bool has_values = !values[columns.size()].empty();
    columns.push_back({layer.has_cache() ? major : has_values ? minor : gap, {}, layer.title});
  }
  const auto count = [&](auto role) { return std::ranges::count(columns, role, &MapColumn::role); };
  const auto wide =
      static_cast<double>(std::max<int64_t>(ceil_div(3 * count(gap), count(major)), 4));
  double left = 0;
  for (MapColumn& column : columns) {
    column.range = {left, left + (column.role == major   ? wide
                                  : column.role == minor ? wide / 2
                                                         : 1)};
    left = column.range.high;
  }
  return columns;
}

/// Frames the selected head in the chosen layer, and links the others that attend over its cache.
void mark_selection(Map& map, const LayerStack& stack, const Selection& selection,
                    const LayerShape& shape) {
  for (int column = 0; column < map.columns(); ++column) {
    const StackLayer& layer = stack.layers[column];
    if (layer.slot != selection.slot || map.is_gap(column)) continue;
    map.linked.push_back(column);
    if (layer.has_cache() || layer.index == selection.reader)
      map.selected = {column, selection.row_in(shape)};
  }
  if (map.selected) std::erase(map.linked, map.selected->column);
}

}  // namespace

std::vector<double> layer_positions(const Plan& plan) {
  std::vector<double> positions;
  for (const LayerPlan& layer : plan.layers) positions.push_back(to_int(layer.shape.index));
  return positions;
}

ShadedRanges selected_layer_shade(const Focus& focus) {
  const LayerShape& shape = focus.layer().shape;
  ShadedRanges shade{{}, Colour::reference(), {range_around(shape.index)}, true};
  for (const CacheReader& reader : shape.readers)
    shade.ranges.push_back(range_around(reader.index));
  return shade;
}

Chart with_layer_kinds(Chart chart, const LayerStack& stack) {
  if (stack.is_uniform() || !chart.placeholder.empty()) return chart;
  for (Series& series : chart.series) series.widest_bar = 2;
  chart.hover = [stack, plain = chart](double x, double y) {
    const StackLayer& layer = stack.nearest(x);
    if (!layer.has_cache()) return uncached_hover(layer);
    return joined_distinct(std::array{plain.hover_text(to_int(layer.index), y), layer.details},
                           "\n");
  };
  chart.ribbon = stack.ribbon([](const StackLayer& layer) { return range_around(layer.index); });
  return chart;
}

std::function<std::string(double, double)> layer_hover(
    const Plan& plan, std::function<std::string(CacheSlot)> text_of) {
  return [positions = layer_positions(plan), text_of = std::move(text_of)](double x, double) {
    const size_t nearest = nearest_index(positions, x);
    return fmt::format("Layer {}\n{}", positions[nearest],
                       text_of(static_cast<CacheSlot>(nearest)));
  };
}

std::vector<Series> layer_bars(const Focus& focus, Series::Style style,
                               bool (LayerPlan::*is_quantized)() const,
                               const std::function<double(CacheSlot)>& height_of) {
  const std::vector<double> x = layer_positions(focus.plan);
  std::vector<Series> bars{{"Quantized", Colour::preset(focus.active), style, x},
                           {kUnquantizedName, Colour::reference(), style, x}};
  for (const CacheSlot slot : focus.plan.layers.indices()) {
    const bool quantized = (focus.plan.layers[slot].*is_quantized)();
    bars[0].y.push_back(quantized ? height_of(slot) : 0);
    bars[1].y.push_back(quantized ? 0 : height_of(slot));
  }
  return bars;
}

Map layer_head_map(const std::string& title, const Plan& plan, const Selection& selection,
                   const std::function<std::vector<double>(const StackLayer&)>& values_of) {
  const bool by_query_head = is_attention(selection.metric);
  const LayerStack stack(plan);
  Map map{.title = title, .x_label = "Layer", .y_label = by_query_head ? "Head" : "KV head"};
  std::vector<std::vector<double>> columns;
  for (const StackLayer& layer : stack.layers) {
    columns.push_back(values_of(layer));
    map.rows = std::max(map.rows, static_cast<int>(columns.back().size()));
    map.hatched.push_back(plan.layers[layer.slot].ignored &&
                          (layer.has_cache() || !columns.back().empty()));
  }
  if (!stack.is_uniform()) map.layout = layer_columns(stack, columns);
  map.ribbon = stack.ribbon([&](const StackLayer& layer) {
    const auto place = std::ranges::find(stack.layers, layer.index, &StackLayer::index);
    return map.layout[place - stack.layers.begin()].range;
  });
  for (std::vector<double>& column : columns) {
    column.resize(map.rows, NAN);
    map.values.insert(map.values.end(), column.begin(), column.end());
  }
  mark_selection(map, stack, selection, plan.layers[selection.slot].shape);
  map.column_label = [indices = indices_of(stack.layers)](int column) {
    return fmt::format("{}", indices[column]);
  };
  map.hover = [stack, hatched = map.hatched, title, by_query_head](int column, int row,
                                                                   double value) {
    const StackLayer& layer = stack.layers[column];
    if (!layer.has_cache() && std::isnan(value)) return uncached_hover(layer);
    const std::string figure =
        fmt::format("Layer {}{}, {} {}\n{}: {}", layer.index, hatched[column] ? " (ignored)" : "",
                    by_query_head ? "head" : "KV head", row, title, number_text(value, 6));
    return joined_distinct(
        std::array{figure, layer.is_reader() ? layer.title + ". This is for its own queries."
                                             : layer.details},
        "\n");
  };
  return map;
}

}  // namespace kvlens
