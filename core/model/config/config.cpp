#include "core/model/config/config.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/model/config/kv_quantization.h"
#include "core/model/config/non_cache_memory.h"
#include "core/model/config/rope.h"
#include "core/runtime/codec/codec.h"

namespace kvlens {
namespace {

enum class LayerKind { full, sliding, recurrent };

/// Each of these changes what the cache holds.
void refuse_other_layouts(const TextConfig& config) {
  const Family& family = *config.family;
  const bool is_mimo = family.heads == Heads::more_if_sliding;
  const bool slides = family.layer_pattern != LayerPattern::none &&
                      family.layer_pattern != LayerPattern::most_recur;
  for (const auto& [key, is_understood] :
       {std::pair{"add_cross_attention", false},
        {"cross_attention_layers", false},
        {"is_encoder_decoder", false},
        {"num_kv_shared_layers", false},
        {"index_topk", false},
        {"attention_chunk_size", is_mimo},  // whose config repeats its window there
        {"kv_lora_rank", family.heads == Heads::latent},
        {"v_head_dim", family.heads == Heads::latent || is_mimo},
        {"per_layer_config", family.heads == Heads::wider_if_full},
        {"sliding_window", slides},
        {"sliding_window_pattern", family.layer_pattern == LayerPattern::most_slide},
        {"full_attention_interval", family.layer_pattern == LayerPattern::most_recur}}) {
    if (!is_understood) refuse_if_on(config[key]);
  }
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
    case LayerPattern::most_chunked:
    case LayerPattern::one_part_each:
    case LayerPattern::none: return LayerKind::full;
    case LayerPattern::listed_slide:
    case LayerPattern::all_slide: return sliding_if(true);
    case LayerPattern::all_slide_if_used: return sliding_if(is_used);
    case LayerPattern::later_ones_slide:
      return sliding_if(is_used && layer >= config["max_window_layers"].integer(0, kMaxLayers));
    case LayerPattern::most_recur:
      return ends_period("full_attention_interval") ? LayerKind::full : LayerKind::recurrent;
    case LayerPattern::most_slide: break;
  }
  if (config.family->heads != Heads::more_if_sliding)
    return sliding_if(!ends_period("sliding_window_pattern"));
  const Json pattern = config["hybrid_layer_pattern"];
  return sliding_if(pattern.is_set() ? pattern[layer].integer(0, 1) == 1
                                     : layer > 0 && !ends_period("sliding_window_pattern"));
}

LayerKind kind_of(const TextConfig& config, int layer) {
  const LayerPattern layer_pattern = config.family->layer_pattern;
  if (config.family->heads == Heads::wider_if_full && layer + 1 == config.layer_count())
    return LayerKind::full;
  if (!config["layer_types"].is_set()) return implied_kind(config, layer);

  const Json type = config["layer_types"][layer];
  const bool recurs = layer_pattern == LayerPattern::most_recur;
  if (type.text() != "full_attention" &&
      type.text() != (recurs ? "linear_attention" : "sliding_attention")) {
    type.fail(fmt::format("'{}' is not supported", type.text()));
  }
  const LayerKind listed = type.text() == "full_attention" ? LayerKind::full
                           : recurs                        ? LayerKind::recurrent
                                                           : LayerKind::sliding;
  const bool may_slide =
      config["sliding_window"].is_set() && (layer_pattern == LayerPattern::most_slide ||
                                            (layer_pattern == LayerPattern::later_ones_slide &&
                                             config["use_sliding_window"].flag(false)));
  if (!recurs && !may_slide && listed != implied_kind(config, layer))
    type.fail("this contradicts the model's sliding-window settings");
  return listed;
}

int head_size(const Json& setting, std::optional<int> fallback = {}) {
  return static_cast<int>(setting.integer(1, kMaxHeadDim, fallback));
}

void set_kv_heads(const Json& setting, LayerShape& layer) {
  layer.kv_heads = static_cast<int>(setting.integer(1, kMaxHeads, layer.kv_heads));
  if (layer.heads % layer.kv_heads != 0)
    setting.fail(fmt::format("{} KV heads do not evenly divide {} query heads", layer.kv_heads,
                             layer.heads));
}

/// transformers saves as `per_layer_config` what Gemma 4's own config says of all full layers.
void widen_if_full(const TextConfig& config, LayerShape& layer) {
  if (!config["per_layer_config"].is_set()) {
    if (layer.attention.window > 0) return;
    layer.dim.key = layer.dim.value = head_size(config["global_head_dim"]);
    if (config["attention_k_eq_v"].flag(false))
      set_kv_heads(config["num_global_key_value_heads"], layer);
    return;
  }
  for (const auto& [index, own] : config["per_layer_config"].members()) {
    if (parse_integer(index) != to_int(layer.index)) continue;
    for (const auto& [key, value] : own.members()) {
      if (key != "head_dim" && key != "num_key_value_heads") refuse_if_on(value);
    }
    layer.dim.key = layer.dim.value = head_size(own["head_dim"], layer.dim.key);
    set_kv_heads(own["num_key_value_heads"], layer);
  }
}

void set_heads(const TextConfig& config, LayerShape& layer) {
  const Heads heads = config.family->heads;
  layer.heads = layer.kv_heads = config.heads();
  if (heads == Heads::latent) {
    layer.kv_heads = 1;
    layer.dim = {head_size(config["kv_lora_rank"]), head_size(config["qk_rope_head_dim"])};
    layer.mla = {head_size(config["qk_nope_head_dim"]), head_size(config["v_head_dim"])};
    return;
  }
  set_kv_heads(config["num_key_value_heads"], layer);
  const int dim = head_size(config["head_dim"], static_cast<int>(config.hidden() / layer.heads));
  if (dim < 1 || dim > kMaxHeadDim) {
    config[config.architecture().keys.hidden].fail(fmt::format(
        "this gives head size {}, but the supported range is 1 to {}", dim, kMaxHeadDim));
  }
  layer.dim = {dim, head_size(config["v_head_dim"], dim)};
  if (heads == Heads::wider_if_full) widen_if_full(config, layer);
  if (heads == Heads::more_if_sliding && layer.attention.window > 0) {
    layer.heads =
        static_cast<int>(config["swa_num_attention_heads"].integer(1, kMaxHeads, layer.heads));
    layer.kv_heads *= 2;
    set_kv_heads(config["swa_num_key_value_heads"], layer);
    layer.dim = {head_size(config["swa_head_dim"], dim),
                 head_size(config["swa_v_head_dim"], layer.dim.value)};
  }
}

double score_scale(const TextConfig& config, const LayerShape& layer) {
  if (layer.mla) return yarn_score_gain(config) / std::sqrt(layer.mla->key + layer.dim.value);
  if (config.architecture().is_gemma)
    return 1 / std::sqrt(config["query_pre_attn_scalar"].positive());
  double scale = 1 / std::sqrt(layer.dim.key);
  if (config.family->model_type == "gpt2") {
    if (!config["scale_attn_weights"].flag(true)) scale = 1;
    if (config["scale_attn_by_inverse_layer_idx"].flag(false)) scale /= to_int(layer.index) + 1;
  }
  return scale;
}

LayerShape layer_shape(const TextConfig& config, LayerIndex index, bool slides) {
  const Architecture::Names& names = config.architecture().names;
  LayerShape layer;
  layer.index = index;
  layer.module_name =
      fmt::format("{}{}.{}.{}.{}", names.root, config.wrapper != nullptr ? ".language_model" : "",
                  names.layers, index, names.attention);
  if (slides) layer.attention.window = config["sliding_window"].integer(1, kMaxTokens);
  set_heads(config, layer);
  layer.attention.scale = static_cast<float>(score_scale(config, layer));
  layer.has_sinks = config.family->has_sinks;
  if (config.family->caps_scores)
    layer.attention.cap = static_cast<float>(config["attn_logit_softcapping"].positive(0));
  return layer;
}

}  // namespace

KvScheme kv_scheme_of(const Json& file) {
  try {
    const std::optional<Codec> codec = declared_kv_codec(file);
    return codec ? kv_scheme_of(*codec) : KvScheme::none;
  } catch (const InputError&) {  // the cache's shape is known all the same
    return KvScheme::other;
  }
}

CheckpointTraits checkpoint_traits_of(const Json& file) {
  CheckpointTraits traits;
  for (const Json& part : {file["text_config"], file}) {
    for (const char* key : {"torch_dtype", "dtype"}) {
      if (part[key].is_text()) traits.dtype = replace_all(part[key].text(), "torch.", "");
    }
  }
  try {
    traits.quant_method = quant_method_of(quantization_of(file));
  } catch (const InputError&) {  // as in `kv_scheme_of`
    traits.quant_method = "unknown";
  }
  return traits;
}

ModelShape read_model_shape(const Json& file, std::string name) {
  const TextConfig config(file);
  refuse_other_layouts(config);
  ModelShape shape{.name = std::move(name),
                   .layer_count = config.layer_count(),
                   .context = longest_context(config),
                   .layers = {},
                   .type = std::string(config.family->model_type),
                   .kv_scheme = kv_scheme_of(file),
                   .checkpoint = checkpoint_traits_of(file)};
  for (const LayerIndex index : shape.layer_indices()) {
    const LayerKind kind = kind_of(config, to_int(index));
    if (kind == LayerKind::recurrent) {
      ++shape.uncached_layers;
      shape.recurrent_layers.push_back(index);
    } else {
      shape.layers.push_back(layer_shape(config, index, kind == LayerKind::sliding));
    }
  }
  if (shape.layers.empty()) file.fail("no layer of this model has a KV cache");
  shape.is_hybrid = shape.uncached_layers > 0;
  shape.non_cache = read_non_cache_memory(config, shape);
  return shape;
}

}  // namespace kvlens
