#include "core/base/model_shape.h"

#include <fmt/core.h>

#include <algorithm>

namespace kvlens {
namespace {

template <typename Index>
std::vector<Index> indices_below(size_t count) {
  std::vector<Index> all(count);
  for (size_t i = 0; i < count; ++i) all[i] = static_cast<Index>(i);
  return all;
}

}  // namespace

std::vector<LayerIndex> ModelShape::layer_indices() const {
  return indices_below<LayerIndex>(layer_count);
}

std::vector<CacheSlot> ModelShape::cache_slots() const {
  return indices_below<CacheSlot>(layers.size());
}

std::optional<CacheSlot> ModelShape::slot_of(LayerIndex index) const {
  const auto found = std::ranges::lower_bound(layers, to_int(index), {}, &LayerShape::index);
  if (found == layers.end() || found->index != to_int(index)) return std::nullopt;
  return static_cast<CacheSlot>(found - layers.begin());
}

std::string heads_text(const LayerShape& layer) {
  if (layer.mla) {
    return fmt::format("{} heads on a latent of {} and a RoPE key of {}", layer.heads,
                       layer.dim.key, layer.dim.value);
  }
  return fmt::format(
      "{} heads on {} KV heads of size {}{}", layer.heads, layer.kv_heads, layer.dim.key,
      layer.dim.key == layer.dim.value ? "" : fmt::format(" and {}", layer.dim.value));
}

}  // namespace kvlens
