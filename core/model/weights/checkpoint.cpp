#include "core/model/weights/checkpoint.h"

#include <fmt/core.h>

#include "core/model/weights/tensor_pool.h"

namespace kvlens {
namespace {

using Gate = MlpWeights::Gate;

/// Finds the tensors of each part of the decoder.
class WeightResolver {
 public:
  WeightResolver(const std::filesystem::path& folder, const DecoderConfig& config)
      : config_(config),
        architecture_(*config.family->architecture),
        names_(architecture_.names),
        pool_(folder, config.quantization) {
    // A base model's own file leaves out the root of the names.
    if (pool_.remaining().contains(std::string(names_.token_embedding) + ".weight")) return;
    const std::string& module = config.shape.layers.front().module_name;
    root_ = stored_name(pool_.remaining(),
                        module.substr(0, module.rfind(fmt::format(".{}.", names_.layers)) + 1));
  }

  StoredTensor embedding(const char* name, int64_t rows) {
    return pool_.floats(root_ + name + ".weight", {rows, config_.hidden});
  }

  LinearWeights token_embedding() {
    return pool_.projection(root_ + names_.token_embedding + ".weight", {},
                            {config_.hidden, config_.vocabulary});
  }

  HeadWeights head(const LinearWeights& token_embedding) {
    const std::string nested = "language_model.lm_head.weight";
    const std::string output = pool_.remaining().contains(nested) ? nested : "lm_head.weight";
    prefix_ = root_;
    return {norm(names_.final_norm, config_.hidden),
            config_.ties_embeddings && !pool_.remaining().contains(output)
                ? token_embedding
                : pool_.projection(output, {}, {config_.hidden, config_.vocabulary})};
  }

  LayerWeights layer(LayerIndex index) {
    prefix_ = fmt::format("{}{}.{}.", root_, names_.layers, index);
    const int64_t before = pool_.parameters();
    const auto norm_if_named = [&](const char* name) {
      return name == nullptr ? std::nullopt : std::optional(norm(name, config_.hidden));
    };
    LayerWeights layer;
    if (const std::optional<CacheSlot> slot = config_.shape.slot_of(index)) {
      const LayerShape& shape = config_.shape.layers[*slot];
      layer.attention_norm = norm(names_.attention_norm, config_.hidden);
      shape.mla ? add_latent_attention(shape, layer) : add_attention(shape, layer);
      layer.attention_output =
          linear(names_.attention_output,
                 int64_t{shape.heads} * (shape.mla ? shape.mla->value : shape.dim.value),
                 config_.hidden, config_.output_bias);
      layer.attention_output_norm = norm_if_named(names_.attention_output_norm);
    }
    layer.mlp_norm = norm(names_.mlp_norm, config_.hidden);
    layer.mlp_output_norm = norm_if_named(names_.mlp_output_norm);

    const MoeConfig& moe = config_.moe;
    int64_t idle = 0;
    if (moe.has_experts[index]) {
      add_moe(layer);
      idle = (moe.experts - moe.top_k) * 3 * moe.expert_width * config_.hidden;
    } else {
      layer.mlp = dense_mlp();
    }
    layer.parameters = pool_.parameters() - before;
    layer.parameters_per_token = layer.parameters - idle;
    refuse_unused_tensors();
    return layer;
  }

 private:
  std::string in_attention(const char* name) const {
    return fmt::format("{}.{}", names_.attention, name);
  }

  void add_attention(const LayerShape& shape, LayerWeights& layer) {
    const int64_t queries = int64_t{shape.heads} * shape.dim.key;
    const int64_t keys = int64_t{shape.kv_heads} * shape.dim.key;
    const auto add_qkv = [&](const std::string& name, int64_t outputs) {
      layer.qkv.push_back(linear(name, config_.hidden, outputs, config_.qkv_bias));
    };
    if (names_.fused_qkv != nullptr) {
      add_qkv(names_.fused_qkv, queries + 2 * keys);
    } else {
      add_qkv(in_attention("q_proj"), queries);
      add_qkv(in_attention("k_proj"), keys);
      add_qkv(in_attention("v_proj"), keys);
    }
    if (config_.query_key_norm) {
      layer.query_norm = norm(in_attention("q_norm"), shape.dim.key);
      layer.key_norm = norm(in_attention("k_norm"), shape.dim.key);
    }
    if (shape.has_sinks) layer.sinks = pool_.floats(prefix_ + in_attention("sinks"), {shape.heads});
  }

  void add_latent_attention(const LayerShape& shape, LayerWeights& layer) {
    const MlaHeadDims head = shape.mla.value();
    const int64_t queries = int64_t{shape.heads} * (head.key + shape.dim.value);
    const int64_t rank = config_.query_rank;
    MlaWeights& latent = layer.latent.emplace();
    if (rank > 0) {
      latent.q_a_proj = linear(in_attention("q_a_proj"), config_.hidden, rank, config_.qkv_bias);
      layer.query_norm = norm(in_attention("q_a_layernorm"), rank);
    }
    latent.q_b_proj = rank > 0 ? linear(in_attention("q_b_proj"), rank, queries, false)
                               : linear(in_attention("q_proj"), config_.hidden, queries, false);
    latent.kv_a_proj = linear(in_attention("kv_a_proj_with_mqa"), config_.hidden, shape.query_dim(),
                              config_.qkv_bias);
    layer.key_norm = norm(in_attention("kv_a_layernorm"), shape.dim.key);
    latent.kv_b_proj = linear(in_attention("kv_b_proj"), shape.dim.key,
                              int64_t{shape.heads} * (head.key + head.value), false);
  }

  MlpWeights dense_mlp() {
    const int64_t width = config_.intermediate;
    if (names_.mlp_gate != nullptr) return gated_mlp("mlp.", width, config_.mlp_bias);
    const bool is_fused = architecture_.fused_gate;
    return {is_fused ? Gate::first_half : Gate::none, std::nullopt,
            linear(names_.mlp_up, config_.hidden, is_fused ? 2 * width : width, config_.mlp_bias),
            linear(names_.mlp_down, width, config_.hidden, config_.mlp_bias)};
  }

  MlpWeights gated_mlp(const std::string& place, int64_t width, bool has_bias) {
    return {Gate::separate, linear(place + "gate_proj", config_.hidden, width, has_bias),
            linear(place + "up_proj", config_.hidden, width, has_bias),
            linear(place + "down_proj", width, config_.hidden, has_bias)};
  }

  void add_moe(LayerWeights& layer) {
    const MoeConfig& moe = config_.moe;
    const bool is_gpt_oss = config_.family->routing == Routing::gpt_oss;
    layer.router =
        linear(is_gpt_oss ? "mlp.router" : "mlp.gate", config_.hidden, moe.experts, is_gpt_oss);
    if (moe.scoring == Scoring::biased_sigmoid) {
      layer.score_correction_bias =
          pool_.floats(prefix_ + "mlp.gate.e_score_correction_bias", {moe.experts});
    }
    if (moe.shared_width > 0)
      layer.mlp = gated_mlp("mlp.shared_experts.", moe.shared_width, config_.mlp_bias);
    if (first_under(pool_.remaining(), prefix_ + "mlp.experts.gate_up_proj") != nullptr)
      return add_stacked_experts(is_gpt_oss, layer);
    for (int64_t expert = 0; expert < moe.experts; ++expert)
      layer.experts.push_back(
          gated_mlp(fmt::format("mlp.experts.{}.", expert), moe.expert_width, false));
  }

  void add_stacked_experts(bool is_gpt_oss, LayerWeights& layer) {
    const int64_t experts = config_.moe.experts;
    const int64_t width = config_.moe.expert_width;
    const int64_t hidden = config_.hidden;
    const std::string up = prefix_ + "mlp.experts.gate_up_proj";
    const std::string down = prefix_ + "mlp.experts.down_proj";
    // Checkpoints have both layouts. One of the two tensors may be square, but never both.
    const auto has_shape = [&](const std::string& name, int64_t rows, int64_t columns) {
      return pool_.remaining().contains(name) &&
             pool_.remaining().at(name).shape == std::vector{experts, rows, columns};
    };
    const bool inputs_first =
        is_gpt_oss || (has_shape(up, hidden, 2 * width) && has_shape(down, width, hidden));
    const LinearWeights ups =
        pool_.projection(up, up + "_bias", {hidden, 2 * width, is_gpt_oss, inputs_first, experts});
    const LinearWeights downs =
        pool_.projection(down, down + "_bias", {width, hidden, is_gpt_oss, inputs_first, experts});
    for (int64_t expert = 0; expert < experts; ++expert) {
      layer.experts.push_back({is_gpt_oss ? Gate::interleaved : Gate::first_half, std::nullopt,
                               entry_of(ups, expert), entry_of(downs, expert)});
    }
  }

  void refuse_unused_tensors() {
    if (const StoredTensor* remaining = first_under(pool_.remaining(), prefix_)) {
      remaining->fail(fmt::format(
          "this tensor is unexpected: a '{}' model with this config.json does not use it",
          config_.family->model_type));
    }
  }

  NormWeights norm(const std::string& name, int64_t width) {
    NormWeights norm{pool_.floats(prefix_ + name + ".weight", {width})};
    if (architecture_.norm == NormKind::layer)
      norm.bias = pool_.floats(prefix_ + name + ".bias", {width});
    return norm;
  }

  LinearWeights linear(const std::string& name, int64_t inputs, int64_t outputs, bool has_bias) {
    return pool_.projection(prefix_ + name + ".weight", prefix_ + name + ".bias",
                            {inputs, outputs, has_bias, architecture_.inputs_first});
  }

  const DecoderConfig& config_;
  const Architecture& architecture_;
  const Architecture::Names& names_;
  TensorPool pool_;
  std::string root_;
  std::string prefix_;
};

}  // namespace

Checkpoint open_checkpoint(const std::filesystem::path& weights, const DecoderConfig& config,
                           ModelOutput reach) {
  const Architecture::Names& names = config.family->architecture->names;
  WeightResolver resolver(weights, config);
  Checkpoint checkpoint{resolver.token_embedding(), {}, {}};
  if (names.position_embedding != nullptr) {
    checkpoint.position_embedding =
        resolver.embedding(names.position_embedding, config.shape.context);
  }
  for (const LayerIndex index : config.shape.layer_indices())
    checkpoint.layers.push_back(resolver.layer(index));
  if (reach == ModelOutput::logits) checkpoint.head = resolver.head(checkpoint.token_embedding);
  return checkpoint;
}

}  // namespace kvlens
