#include "core/base/model_shape.h"

#include <fmt/core.h>

#include <algorithm>

namespace kvlens {

std::optional<CacheSlot> ModelShape::slot_of(LayerIndex index) const {
  const auto found = std::ranges::lower_bound(layers, index, {}, &LayerShape::index);
  if (found == layers.end() || found->index != index) return std::nullopt;
  return layers.index_at(found);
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
