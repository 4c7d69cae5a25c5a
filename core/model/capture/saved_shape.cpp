#include "core/model/capture/saved_shape.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <utility>

#include "core/base/error.h"
#include "core/model/config/config.h"

namespace kvlens {

int format_version_for(const ModelShape& shape) {
  const bool is_plain = std::ranges::all_of(shape.layers, [](const LayerShape& layer) {
    return layer.readers.empty() && !layer.attention.is_chunked && !layer.sparse;
  });
  return is_plain && !shape.is_assumed ? 1 : 2;
}

std::optional<ModelShape> shape_in(const Json& config) {
  try {
    return read_model_shape(config, {});
  } catch (const InputError&) {
    return std::nullopt;
  }
}

void add_recurrence(const ModelShape& of_config, ModelShape& shape) {
  if (!shape.is_hybrid || of_config.layer_count != shape.layer_count) return;
  const bool agrees = of_config.uncached_layers == shape.uncached_layers &&
                      std::ranges::none_of(of_config.recurrent_layers, [&](LayerIndex index) {
                        return shape.slot_read_by(index).has_value();
                      });
  if (shape.recurrent_layers.empty() && agrees) shape.recurrent_layers = of_config.recurrent_layers;
  if (shape.recurrence.empty()) shape.recurrence = of_config.recurrence;
}

std::optional<std::string> layer_list_problem(const ModelShape& shape) {
  std::set<LayerIndex> readers;
  for (const LayerShape& layer : shape.layers) {
    LayerIndex previous = layer.index;
    for (const CacheReader& reader : layer.readers) {
      if (reader.index <= std::exchange(previous, reader.index) ||
          to_int(reader.index) >= shape.layer_count) {
        return fmt::format("the readers of layer {} must be later layers of the model, ascending",
                           layer.index);
      }
      if (shape.slot_of(reader.index) || !readers.insert(reader.index).second)
        return fmt::format("layer {} cannot attend over two caches", reader.index);
    }
  }
  const std::vector<LayerIndex>& recurrent = shape.recurrent_layers;
  if (std::ranges::adjacent_find(recurrent, std::greater_equal()) != recurrent.end() ||
      (!recurrent.empty() && to_int(recurrent.back()) >= shape.layer_count))
    return "the recurrent layers must be layers of the model, ascending";
  if (const int listed = listed_uncached_layers(shape); listed > shape.uncached_layers) {
    return fmt::format("{} layers are recurrent or share a cache, but uncached_layers is {}",
                       listed, shape.uncached_layers);
  }
  return std::nullopt;
}

int listed_uncached_layers(const ModelShape& shape) {
  // In some hybrids, one layer both attends and recurs.
  std::set<LayerIndex> listed(shape.recurrent_layers.begin(), shape.recurrent_layers.end());
  for (const LayerShape& layer : shape.layers) {
    listed.erase(layer.index);
    for (const CacheReader& reader : layer.readers) listed.insert(reader.index);
  }
  return static_cast<int>(listed.size());
}

}  // namespace kvlens
