#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "core/backend/attention.h"

namespace kvlens {

constexpr int kMaxLayers = 4096;
constexpr int kMaxHeads = 4096;

enum class Side { key, value };
inline constexpr std::array kSides{Side::key, Side::value};

constexpr std::string_view name_of(Side side) { return side == Side::key ? "key" : "value"; }

/// One thing for the keys and one for the values.
template <typename Item>
struct BySide {
  Item key{};
  Item value{};

  Item& operator[](Side side) { return side == Side::key ? key : value; }
  const Item& operator[](Side side) const { return side == Side::key ? key : value; }
  auto operator<=>(const BySide&) const = default;
};

struct LayerShape {
  int index = 0;            ///< the layer's place in the model, counting layers with no cache
  std::string module_name;  ///< of its attention, which `re:` patterns are matched against
  int heads = 0;
  int kv_heads = 0;
  BySide<int> dim;
  AttentionSpec attention;

  int kv_head_of(int head) const { return head / (heads / kv_heads); }
  bool operator==(const LayerShape&) const = default;
};

/// The KV quantization that a checkpoint's config declares, which engines then apply.
enum class KvScheme { none, fp8_tensor, fp8_head, other };

/// All that a preset needs to know of a model.
struct ModelShape {
  std::string name;
  int layer_count = 0;
  int64_t context = 0;             ///< the most tokens that the model takes
  std::vector<LayerShape> layers;  ///< those with a cache, in order
  std::string type{};              ///< the config's model_type; may be empty
  KvScheme kv_scheme = KvScheme::none;
};

}  // namespace kvlens
