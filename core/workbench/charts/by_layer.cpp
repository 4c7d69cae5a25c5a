#include "core/workbench/charts/by_layer.h"

#include <fmt/core.h>

#include <cmath>

namespace kvlens {

std::vector<double> layer_positions(const Plan& plan) {
  const std::vector<int> indices = layers_where(plan, [](const LayerPlan&) { return true; });
  return {indices.begin(), indices.end()};
}

ShadedRanges selected_layer_shade(const Focus& focus) {
  const double index = focus.layer().shape.index;
  return {{}, Colour::reference(), {{index - 0.5, index + 0.5}}};
}

std::function<std::string(double, double)> layer_hover(const Plan& plan,
                                                       std::function<std::string(size_t)> text_of) {
  return [positions = layer_positions(plan), text_of = std::move(text_of)](double x, double) {
    const size_t layer = nearest_index(positions, x);
    return fmt::format("Layer {}\n{}", positions[layer], text_of(layer));
  };
}

std::vector<Series> layer_bars(const Focus& focus, Series::Style style,
                               bool (LayerPlan::*is_quantized)() const,
                               const std::function<double(size_t)>& height_of) {
  const std::vector<double> x = layer_positions(focus.plan);
  std::vector<Series> bars{{"Quantized", Colour::preset(focus.active), style, x},
                           {kUnquantizedName, Colour::reference(), style, x}};
  for (size_t layer = 0; layer < x.size(); ++layer) {
    const bool quantized = (focus.plan.layers[layer].*is_quantized)();
    bars[0].y.push_back(quantized ? height_of(layer) : 0);
    bars[1].y.push_back(quantized ? 0 : height_of(layer));
  }
  return bars;
}

Map layer_head_map(const std::string& title, const Plan& plan, const Selection& selection,
                   const std::function<std::vector<double>(size_t)>& values_of) {
  const bool by_query_head = is_attention(selection.metric);
  Map map{.title = title, .x_label = "Layer", .y_label = by_query_head ? "Head" : "KV head"};
  std::vector<std::vector<double>> columns;
  for (size_t layer = 0; layer < plan.layers.size(); ++layer) {
    columns.push_back(values_of(layer));
    map.rows = std::max(map.rows, static_cast<int>(columns.back().size()));
    map.hatched.push_back(plan.layers[layer].ignored);
  }
  for (std::vector<double>& column : columns) {
    column.resize(map.rows, NAN);
    map.values.insert(map.values.end(), column.begin(), column.end());
  }
  map.selected = {selection.layer, selection.row_in(plan.layers[selection.layer].shape)};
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
