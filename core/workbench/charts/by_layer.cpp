#include "core/workbench/charts/by_layer.h"

#include <fmt/core.h>

#include <cmath>

namespace kvlens {

std::vector<double> layer_positions(const Plan& plan) {
  std::vector<double> positions;
  for (const LayerPlan& layer : plan.layers) positions.push_back(to_int(layer.shape.index));
  return positions;
}

ShadedRanges selected_layer_shade(const Focus& focus) {
  const double index = to_int(focus.layer().shape.index);
  return {{}, Colour::reference(), {{index - 0.5, index + 0.5}}};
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
                   const std::function<std::vector<double>(CacheSlot)>& values_of) {
  const bool by_query_head = is_attention(selection.metric);
  Map map{.title = title, .x_label = "Layer", .y_label = by_query_head ? "Head" : "KV head"};
  std::vector<std::vector<double>> columns;
  for (const CacheSlot slot : plan.layers.indices()) {
    columns.push_back(values_of(slot));
    map.rows = std::max(map.rows, static_cast<int>(columns.back().size()));
    map.hatched.push_back(plan.layers[slot].ignored);
  }
  for (std::vector<double>& column : columns) {
    column.resize(map.rows, NAN);
    map.values.insert(map.values.end(), column.begin(), column.end());
  }
  map.selected = {to_int(selection.slot), selection.row_in(plan.layers[selection.slot].shape)};
  map.column_label = [positions = layer_positions(plan)](int column) {
    return fmt::format("{}", positions[column]);
  };
  map.hover = [label = map.column_label, hatched = map.hatched, title, by_query_head](
                  int column, int row, double value) {
    return fmt::format("Layer {}{}, {} {}\n{}: {}", label(column),
                       hatched[column] ? " (ignored)" : "", by_query_head ? "head" : "KV head", row,
                       title, number_text(value, 6));
  };
  return map;
}

}  // namespace kvlens
