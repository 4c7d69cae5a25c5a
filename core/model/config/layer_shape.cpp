#include "core/model/config/layer_shape.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/base/text.h"
#include "core/model/config/rope.h"
#include "core/model/config/sparse_cache.h"

namespace kvlens {
namespace {

int head_size(const Json& setting, std::optional<int> fallback = {}) {
  return static_cast<int>(setting.integer(1, kMaxHeadDim, fallback));
}

void set_kv_heads(const Json& setting, LayerShape& layer) {
  layer.kv_heads = static_cast<int>(setting.integer(1, kMaxHeads, layer.kv_heads));
  if (layer.heads % layer.kv_heads != 0)
    setting.fail(fmt::format("{} KV heads do not evenly divide {} query heads", layer.kv_heads,
                             layer.heads));
}

void set_query_heads(const Json& setting, LayerShape& layer) {
  layer.heads = static_cast<int>(setting.integer(1, kMaxHeads, layer.heads));
}

/// transformers 5 saves here what other keys say of all layers of a kind.
void apply_per_layer_config(const Json& settings, LayerShape& layer) {
  for (const auto& [index, own] : settings.members()) {
    if (parse_integer(index) != to_int(layer.index)) continue;
    for (const auto& [key, value] : own.members()) {
      if (key != "head_dim" && key != "num_key_value_heads" && key != "num_attention_heads")
        refuse_if_on(value);
    }
    layer.dim.key = layer.dim.value = head_size(own["head_dim"], layer.dim.key);
    set_query_heads(own["num_attention_heads"], layer);
    set_kv_heads(own["num_key_value_heads"], layer);
  }
}

/// Where a family's full and sliding layers have different heads.
void adjust_to_kind(const TextConfig& config, LayerShape& layer) {
  const Heads heads = config.family->heads;
  const bool slides = layer.attention.window > 0;
  if (config["per_layer_config"].is_set()) {
    apply_per_layer_config(config["per_layer_config"], layer);
  } else if (heads == Heads::wider_if_full && !slides) {
    layer.dim.key = layer.dim.value = head_size(config["global_head_dim"]);
    if (config["attention_k_eq_v"].flag(false))
      set_kv_heads(config["num_global_key_value_heads"], layer);
  } else if (heads == Heads::more_if_sliding && slides) {
    set_query_heads(config["swa_num_attention_heads"], layer);
    layer.kv_heads *= 2;
    set_kv_heads(config["swa_num_key_value_heads"], layer);
    layer.dim = {head_size(config["swa_head_dim"], layer.dim.key),
                 head_size(config["swa_v_head_dim"], layer.dim.value)};
  } else if (heads == Heads::more_queries_if_sliding && slides) {
    set_query_heads(config["attention_other_setting"]["num_attention_heads"], layer);
    set_query_heads(config["num_sliding_attention_heads"], layer);
    set_kv_heads(config["attention_other_setting"]["num_attention_groups"], layer);
  }
}

/// DeepSeek-V4's one vector is held as MLA's two: its channels with no RoPE, and those with it.
void set_compressed_heads(const TextConfig& config, LayerShape& layer) {
  const int dim = static_cast<int>(config["head_dim"].integer(2, kMaxHeadDim));
  const double share = config["partial_rotary_factor"].positive(0.125);
  const auto rotated = static_cast<int>(config["qk_rope_head_dim"].integer(
      1, dim - 1, static_cast<int64_t>(std::clamp(share * dim, 1.0, dim - 1.0))));
  layer.kv_heads = 1;
  layer.dim = {dim - rotated, rotated};
  layer.mla = {dim - rotated, dim};
}

void set_heads(const TextConfig& config, LayerShape& layer) {
  const Family& family = *config.family;
  layer.heads = layer.kv_heads = config.heads();
  if (family.heads == Heads::compressed) return set_compressed_heads(config, layer);
  if (family.heads == Heads::latent || family.heads == Heads::indexed_latent) {
    layer.kv_heads = 1;
    layer.dim = {head_size(config["kv_lora_rank"]), head_size(config["qk_rope_head_dim"])};
    layer.mla = {head_size(config["qk_nope_head_dim"]), head_size(config["v_head_dim"])};
    return;
  }
  if (family.layer_pattern == LayerPattern::by_block) {
    const Json group =
        config["block_configs"][to_int(layer.index)]["attention"]["n_heads_in_group"];
    const auto size = static_cast<int>(group.integer(1, layer.heads));
    if (layer.heads % size != 0) group.fail("this does not evenly divide the query heads");
    layer.kv_heads = layer.heads / size;
  } else {
    set_kv_heads(config["num_key_value_heads"], layer);
  }
  const int dim = head_size(config["head_dim"], static_cast<int>(config.hidden() / layer.heads));
  if (dim < 1 || dim > kMaxHeadDim) {
    config[config.architecture().keys.hidden].fail(fmt::format(
        "this gives head size {}, but the supported range is 1 to {}", dim, kMaxHeadDim));
  }
  layer.dim = {dim, head_size(config["v_head_dim"], dim)};
  adjust_to_kind(config, layer);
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

}  // namespace

LayerShape read_layer_shape(const TextConfig& config, LayerIndex index, LayerKind kind) {
  const Architecture::Names& names = config.architecture().names;
  LayerShape layer;
  layer.index = index;
  layer.module_name =
      fmt::format("{}.{}.{}.{}", config.root(), names.layers, index, names.attention);
  layer.attention.is_chunked = kind == LayerKind::chunked;
  if (kind != LayerKind::full) {
    const char* key = layer.attention.is_chunked ? "attention_chunk_size" : "sliding_window";
    layer.attention.window = config[key].integer(1, kMaxTokens);
  }
  set_heads(config, layer);
  layer.sparse = read_sparse_cache(config, index);
  layer.attention.scale = static_cast<float>(score_scale(config, layer));
  layer.has_sinks = config.family->has_sinks;
  if (config.family->caps_scores)
    layer.attention.cap = static_cast<float>(config["attn_logit_softcapping"].positive(0));
  return layer;
}

}  // namespace kvlens
