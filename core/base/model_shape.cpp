#include "core/base/model_shape.h"

#include <fmt/core.h>

#include <algorithm>

namespace kvlens {

std::optional<CacheSlot> ModelShape::slot_of(LayerIndex index) const {
  const auto found = std::ranges::lower_bound(layers, index, {}, &LayerShape::index);
  if (found == layers.end() || found->index != index) return std::nullopt;
  return layers.index_at(found);
}

std::optional<CacheSlot> ModelShape::slot_read_by(LayerIndex index) const {
  const auto found = std::ranges::find_if(layers, [&](const LayerShape& layer) {
    return layer.index == index ||
           std::ranges::count(layer.readers, index, &CacheReader::index) > 0;
  });
  if (found == layers.end()) return std::nullopt;
  return layers.index_at(found);
}

Mixer ModelShape::mixer_of(LayerIndex index) const {
  if (slot_of(index)) return Mixer::attention;
  if (slot_read_by(index)) return Mixer::shared_attention;
  if (std::ranges::binary_search(recurrent_layers, index)) return Mixer::recurrence;
  // Only a config tells that a layer has no mixer, and a hybrid's lists its recurrent layers.
  const bool is_told = !recurrent_layers.empty() || (!is_hybrid && non_cache);
  return missing_layers() == 0 && is_told ? Mixer::none : Mixer::unknown;
}

std::string ModelShape::uncached_layer_text(LayerIndex index) const {
  const Mixer mixer = mixer_of(index);
  if (const auto slot = slot_read_by(index); slot && mixer == Mixer::shared_attention)
    return fmt::format("a layer that reads layer {}'s KV cache", index_of(*slot));
  if (mixer == Mixer::recurrence) {
    return fmt::format("a {} layer, which has no KV cache",
                       recurrence.empty() ? "recurrent" : recurrence);
  }
  return mixer == Mixer::none ? "a layer with only an MLP, which has no KV cache" : "";
}

std::string heads_text(const LayerShape& layer) {
  if (layer.mla) {
    return fmt::format("{} query heads, a latent of size {} and a RoPE key of size {}", layer.heads,
                       layer.dim.key, layer.dim.value);
  }
  return fmt::format(
      "{} query heads and {} KV heads of size {}{}", layer.heads, layer.kv_heads, layer.dim.key,
      layer.dim.key == layer.dim.value ? "" : fmt::format(" and {}", layer.dim.value));
}

}  // namespace kvlens
