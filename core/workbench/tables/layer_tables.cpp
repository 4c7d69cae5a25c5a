#include "core/workbench/tables/layer_tables.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/text.h"

namespace kvlens {
namespace {

/// Evenly spaced layers are written as "3, 7, …, 63".
std::string brief_layer_list(std::span<const LayerIndex> layers) {
  constexpr size_t kMostListed = 6;
  const std::vector<std::string> ranges = as_ranges(layers);
  if (ranges.size() <= kMostListed) return joined(ranges);
  const int step = to_int(layers[1]) - to_int(layers[0]);
  const bool is_even = std::ranges::adjacent_find(layers, [=](LayerIndex a, LayerIndex b) {
                         return to_int(b) - to_int(a) != step;
                       }) == layers.end();
  return is_even ? fmt::format("{}, {}, …, {}", layers[0], layers[1], layers.back())
                 : joined(ranges);
}

std::string holding_text(const ModelShape& shape, const StackLayer& layer) {
  if (layer.has_cache()) return "A KV cache: " + heads_text(shape.layers[layer.slot]);
  if (layer.mixer != Mixer::recurrence) return "Nothing";
  return layer.state_bytes > 0 ? "A state of " + byte_size(layer.state_bytes) + " per sequence"
                               : "A state";
}

std::string kind_text(const StackLayer& row, const Plan& plan) {
  const std::vector<LayerIndex> readers = reader_indices(plan.layers[row.slot].shape);
  if (row.has_cache() && !readers.empty())
    return fmt::format("{}, shared with {} layer{}", row.title, readers.size(),
                       readers.size() == 1 ? "" : "s");
  return row.title + (row.state_bytes > 0 ? ", " + byte_size(row.state_bytes) + " of state" : "");
}

}  // namespace

std::string layer_count_sentence(const ModelShape& shape) {
  const int cached = shape.layer_count - shape.uncached_layers;
  std::string words = shape.uncached_layers == 0
                          ? fmt::format("All {} layers have a KV cache.", cached)
                          : fmt::format("Of {} layers, {} {} a KV cache.", shape.layer_count,
                                        cached, cached == 1 ? "has" : "have");
  if (shape.missing_layers() > 0)
    words += fmt::format(" The capture holds {} of them.", shape.layers.size());
  return words;
}

Table layer_kind_table(const ModelShape& shape) {
  // Layers of one kind are told apart by their windows and heads, and by the cache that they read.
  std::vector<std::pair<std::string, std::string>> kinds;
  std::vector<std::vector<LayerIndex>> members;
  for (const StackLayer& layer : LayerStack(shape).layers) {
    const std::pair kind(layer.title, holding_text(shape, layer));
    const size_t row = std::ranges::find(kinds, kind) - kinds.begin();
    if (row == kinds.size()) kinds.push_back(kind);
    members.resize(kinds.size());
    members[row].push_back(layer.index);
  }
  Table table{.title = "Layers"};
  table.add(Column::of_text("Kind"), kinds, [](const auto& kind) { return Cell{kind.first}; });
  table.add({"Count"}, members, [](const auto& layers) { return count_cell(std::ssize(layers)); });
  table.add(Column::of_text("Each holds"), kinds,
            [](const auto& kind) { return Cell{kind.second}; });
  table.add(Column::of_text("Layers"), members,
            [](const auto& layers) { return Cell{brief_layer_list(layers)}; });
  return table;
}

std::vector<StackLayer> add_layer_columns(Table& table, const Plan& plan) {
  const LayerStack stack(plan);
  std::vector<StackLayer> rows = stack.rows();
  table.add(Column::of_text("Layer"), rows, [](const StackLayer& row) {
    return Cell{row.label(), to_int(row.index)};
  });
  if (!stack.is_uniform()) {
    table.add(Column::of_text("Kind", "How the layer mixes tokens"), rows,
              [&](const StackLayer& row) { return Cell{kind_text(row, plan)}; });
  }
  return rows;
}

void add_cache_column(Table& table, Column column, std::span<const StackLayer> rows,
                      const std::function<Cell(CacheSlot)>& cell_of) {
  table.add(std::move(column), rows,
            [&](const StackLayer& row) { return row.has_cache() ? cell_of(row.slot) : Cell{""}; });
}

}  // namespace kvlens
