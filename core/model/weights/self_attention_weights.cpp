#include "core/model/weights/module_reader.h"

namespace kvlens {
namespace {

void take_latent_attention(const ModuleReader& module, const LayerShape& shape, MlaHeadDims head,
                           SelfAttentionWeights& weights) {
  const DecoderConfig& config = module.config;
  const int64_t queries = int64_t{shape.heads} * (head.key + shape.dim.value);
  const int64_t rank = config.query_rank;
  MlaWeights& latent = weights.latent.emplace();
  if (rank > 0) {
    latent.q_a_proj = module.linear("q_a_proj", config.hidden, rank, config.qkv_bias);
    weights.query_norm = module.norm("q_a_layernorm", rank);
  }
  latent.q_b_proj = rank > 0 ? module.linear("q_b_proj", rank, queries)
                             : module.linear("q_proj", config.hidden, queries);
  latent.kv_a_proj =
      module.linear("kv_a_proj_with_mqa", config.hidden, shape.query_dim(), config.qkv_bias);
  weights.key_norm = module.norm("kv_a_layernorm", shape.dim.key);
  if (module.has("k_b_proj.")) {
    latent.by_head = {
        module.stack("k_b_proj.weight", {head.key, shape.dim.key, false, false, shape.heads}),
        module.stack("v_b_proj.weight", {shape.dim.key, head.value, false, false, shape.heads})};
  } else {
    latent.kv_b_proj =
        module.linear("kv_b_proj", shape.dim.key, int64_t{shape.heads} * (head.key + head.value));
  }
}

void take_multi_head_attention(const ModuleReader& layer, const ModuleReader& module,
                               const LayerShape& shape, bool owns_cache,
                               SelfAttentionWeights& weights) {
  const DecoderConfig& config = layer.config;
  const int64_t queries = int64_t{shape.heads} * shape.dim.key;
  const int64_t keys = int64_t{shape.kv_heads} * shape.dim.key;
  const auto add = [&](const ModuleReader& place, const char* name, int64_t outputs) {
    weights.qkv.push_back(place.linear(name, config.hidden, outputs, config.qkv_bias));
  };
  if (const char* fused = layer.architecture().names.fused_qkv;
      fused != nullptr && !module.has("q_proj.")) {
    add(layer, fused, queries + 2 * keys);
  } else {
    add(module, "q_proj", config.gates_attention ? 2 * queries : queries);
    if (owns_cache) add(module, "k_proj", keys);
    if (owns_cache && !config.takes_values_from_keys(shape)) add(module, "v_proj", keys);
  }

  const NormSpan span = config.family->query_key_span;
  if (config.query_key_norm && span != NormSpan::rotated_head) {
    const bool is_by_head = span == NormSpan::head;
    weights.query_norm = module.norm("q_norm", is_by_head ? shape.dim.key : queries);
    if (owns_cache) weights.key_norm = module.norm("k_norm", is_by_head ? shape.dim.key : keys);
  }
  if (shape.has_sinks) weights.sinks = module.vector("sinks", shape.heads);
}

}  // namespace

SelfAttentionWeights take_attention_weights(const ModuleReader& layer, const LayerShape& shape,
                                            bool owns_cache) {
  const Architecture::Names& names = layer.architecture().names;
  const ModuleReader module = layer.within(std::string(names.attention) + ".");
  SelfAttentionWeights weights;
  if (shape.mla) {
    take_latent_attention(module, shape, *shape.mla, weights);
  } else {
    take_multi_head_attention(layer, module, shape, owns_cache, weights);
  }
  weights.output =
      layer.linear(names.attention_output,
                   int64_t{shape.heads} * (shape.mla ? shape.mla->value : shape.dim.value),
                   layer.config.hidden, layer.config.output_bias);
  return weights;
}

}  // namespace kvlens
