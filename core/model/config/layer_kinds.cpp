#include "core/model/config/layer_kinds.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/model_shape.h"

namespace kvlens {
namespace {

/// As `layer_types` and Nemotron-H's patterns spell them, in all versions of transformers.
constexpr auto kKindNames = std::to_array<std::pair<std::string_view, LayerKind>>({
    {"full_attention", LayerKind::full},
    {"attention", LayerKind::full},
    {"*", LayerKind::full},
    {"sliding_attention", LayerKind::sliding},
    {"chunked_attention", LayerKind::chunked},
    {"linear_attention", LayerKind::recurrent},
    {"mamba", LayerKind::recurrent},
    {"M", LayerKind::recurrent},
    {"mlp", LayerKind::mlp},
    {"-", LayerKind::mlp},
    {"moe", LayerKind::experts},
    {"E", LayerKind::experts},
});

bool has_kind(const Family& family, LayerKind kind) {
  switch (family.layer_pattern) {
    case LayerPattern::one_part_each:
      return kind != LayerKind::sliding && kind != LayerKind::chunked;
    case LayerPattern::most_recur:
    case LayerPattern::listed_recur: return kind == LayerKind::full || kind == LayerKind::recurrent;
    case LayerPattern::most_chunked: return kind == LayerKind::full || kind == LayerKind::chunked;
    default: return kind == LayerKind::full || kind == LayerKind::sliding;
  }
}

LayerKind named_kind(const Family& family, const Json& setting, const std::string& name) {
  const bool has_indexer = family.heads == Heads::indexed || family.heads == Heads::indexed_latent;
  if (has_indexer && (name == "indexed_attention" || name == "deepseek_sparse_attention" ||
                      name == "minimax_m3_sparse"))
    return LayerKind::full;
  for (const auto& [known, kind] : kKindNames) {
    if (known == name && has_kind(family, kind)) return kind;
  }
  setting.fail(fmt::format("'{}' is not supported", name));
}

/// Kimi Linear counts its layers from 1.
bool is_listed_as_full(const TextConfig& config, int layer) {
  const Json listed = config["linear_attn_config"]["full_attn_layers"];
  if (!listed.is_set()) return layer > 0 && layer % 4 == 0;
  return std::ranges::any_of(
      listed.items(), [&](const Json& item) { return item.integer(1, kMaxLayers) == layer + 1; });
}

LayerKind block_kind(const Json& attention) {
  for (const char* key : {"window_length", "num_sink_tokens", "replace_with_linear"})
    refuse_if_on(attention[key]);
  return attention["no_op"].flag(false) ? LayerKind::mlp : LayerKind::full;
}

/// What the settings other than `layer_types` make of a layer.
LayerKind implied_kind(const TextConfig& config, int layer) {
  const auto sliding_if = [&](bool slides) {
    return slides && config["sliding_window"].is_set() ? LayerKind::sliding : LayerKind::full;
  };
  const auto ends_period = [&](const char* key) {
    return (layer + 1) % config[key].integer(1, kMaxLayers) == 0;
  };
  const bool is_used = config["use_sliding_window"].flag(false);
  switch (config.family->layer_pattern) {
    case LayerPattern::one_part_each:
    case LayerPattern::none: return LayerKind::full;
    case LayerPattern::listed:
      if (is_used) config["layer_types"].fail("missing; it tells which layers slide");
      return LayerKind::full;
    case LayerPattern::listed_slide:
    case LayerPattern::all_slide: return sliding_if(true);
    case LayerPattern::all_slide_if_used: return sliding_if(is_used);
    case LayerPattern::later_ones_slide:
      return sliding_if(is_used && layer >= config["max_window_layers"].integer(0, kMaxLayers));
    case LayerPattern::most_recur:
      return ends_period("full_attention_interval") ? LayerKind::full : LayerKind::recurrent;
    case LayerPattern::listed_recur:
      return is_listed_as_full(config, layer) ? LayerKind::full : LayerKind::recurrent;
    case LayerPattern::most_chunked:
      return config["attention_chunk_size"].is_set() && is_rope_layer(config, LayerIndex{layer})
                 ? LayerKind::chunked
                 : LayerKind::full;
    case LayerPattern::by_block: return block_kind(config["block_configs"][layer]["attention"]);
    case LayerPattern::most_slide: break;
  }
  if (config.family->heads != Heads::more_if_sliding)
    return sliding_if(!ends_period("sliding_window_pattern"));
  const Json pattern = config["hybrid_layer_pattern"];
  return sliding_if(pattern.is_set() ? pattern[layer].integer(0, 1) == 1
                                     : layer > 0 && !ends_period("sliding_window_pattern"));
}

/// Whether the model reads `layer_types` to choose the layers that slide.
bool list_chooses_windows(const TextConfig& config) {
  const LayerPattern pattern = config.family->layer_pattern;
  return config["sliding_window"].is_set() &&
         (pattern == LayerPattern::most_slide || pattern == LayerPattern::listed_slide ||
          pattern == LayerPattern::listed ||
          (pattern == LayerPattern::later_ones_slide && config["use_sliding_window"].flag(false)));
}

LayerKind kind_of(const TextConfig& config, int layer) {
  const Family& family = *config.family;
  if (family.heads == Heads::compressed) return LayerKind::sliding;
  if (family.heads == Heads::wider_if_full && layer + 1 == config.layer_count())
    return LayerKind::full;
  if (family.layer_pattern == LayerPattern::one_part_each) {
    const Json parts = config.layer_parts();
    return parts.is_text() ? named_kind(family, parts, parts.text().substr(layer, 1))
                           : named_kind(family, parts[layer], parts[layer].text());
  }
  if (!config["layer_types"].is_set()) return implied_kind(config, layer);

  const Json type = config["layer_types"][layer];
  const LayerKind listed = named_kind(family, type, type.text());
  if (has_kind(family, LayerKind::sliding) && !list_chooses_windows(config) &&
      listed != implied_kind(config, layer))
    type.fail("this contradicts the model's sliding-window settings");
  return listed;
}

}  // namespace

bool is_rope_layer(const TextConfig& config, LayerIndex layer) {
  const Json listed = config["no_rope_layers"];
  if (listed.is_set() && listed.size() > 0) return listed[to_int(layer)].integer(0, 1) == 1;
  return (to_int(layer) + 1) % config["no_rope_layer_interval"].integer(1, kMaxLayers, 4) != 0;
}

ByLayer<LayerKind> layer_kinds(const TextConfig& config) {
  ByLayer<LayerKind> kinds;
  for (int layer = 0; layer < config.layer_count(); ++layer)
    kinds.push_back(kind_of(config, layer));
  return kinds;
}

}  // namespace kvlens
