#include "core/model/weights/checkpoint.h"

#include <fmt/core.h>

#include "core/model/weights/tensor_pool.h"

namespace kvlens {
namespace {

using Gate = MlpWeights::Gate;

Affine entry_of(Affine stack, int64_t index) {
  stack.weight = stack.weight[index];
  if (stack.bias) stack.bias = (*stack.bias)[index];
  if (stack.scales) stack.scales = (*stack.scales)[index];
  return stack;
}

/// Finds the tensors of each part of the decoder.
class Assembler {
 public:
  Assembler(const std::filesystem::path& folder, const DecoderConfig& config)
      : config_(config),
        architecture_(*config.family->architecture),
        names_(architecture_.names),
        pool_(folder, config.fp8_block) {
    // A base model's own file leaves out the root of the names.
    if (pool_.left().contains(std::string(names_.token_embedding) + ".weight")) return;
    const std::string& module = config.shape.layers.front().module_name;
    root_ = stored_name(pool_.left(),
                        module.substr(0, module.rfind(fmt::format(".{}.", names_.layers)) + 1));
  }

  StoredTensor embedding(const char* name, int64_t rows) {
    return pool_.floats(root_ + name + ".weight", {rows, config_.hidden});
  }

  HeadWeights head(const StoredTensor& token_embedding) {
    const std::string nested = "language_model.lm_head.weight";
    const std::string output = pool_.left().contains(nested) ? nested : "lm_head.weight";
    prefix_ = root_;
    return {norm(names_.final_norm, config_.hidden),
            config_.ties_embeddings && !pool_.left().contains(output)
                ? Affine{token_embedding}
                : pool_.map(output, {}, {config_.hidden, config_.vocabulary})};
  }

  LayerWeights layer(const LayerShape& shape) {
    prefix_ = fmt::format("{}{}.{}.", root_, names_.layers, shape.index);
    const int64_t before = pool_.parameters();
    const auto norm_if_named = [&](const char* name) {
      return name == nullptr ? std::nullopt : std::optional(norm(name, config_.hidden));
    };
    LayerWeights layer;
    layer.attention_norm = norm(names_.attention_norm, config_.hidden);
    shape.mla ? add_latent_attention(shape, layer) : add_attention(shape, layer);
    layer.attention_output =
        linear(names_.attention_output,
               int64_t{shape.heads} * (shape.mla ? shape.mla->value : shape.dim.value),
               config_.hidden, config_.output_bias);
    layer.attention_output_norm = norm_if_named(names_.attention_output_norm);
    layer.mlp_norm = norm(names_.mlp_norm, config_.hidden);
    layer.mlp_output_norm = norm_if_named(names_.mlp_output_norm);

    const Mixture& mixture = config_.mixture;
    int64_t idle = 0;
    if (mixture.in_layer[shape.index]) {
      add_mixture(layer);
      idle = (mixture.experts - mixture.chosen) * 3 * mixture.width * config_.hidden;
    } else {
      layer.mlp = dense_mlp();
    }
    layer.parameters = pool_.parameters() - before;
    layer.parameters_per_token = layer.parameters - idle;
    refuse_leftovers();
    return layer;
  }

 private:
  std::string in_attention(const char* name) const {
    return fmt::format("{}.{}", names_.attention, name);
  }

  void add_attention(const LayerShape& shape, LayerWeights& layer) {
    const int64_t queries = int64_t{shape.heads} * shape.dim.key;
    const int64_t keys = int64_t{shape.kv_heads} * shape.dim.key;
    const auto projection = [&](const std::string& name, int64_t outputs) {
      layer.query_key_value.push_back(linear(name, config_.hidden, outputs, config_.qkv_bias));
    };
    if (names_.fused_qkv != nullptr) {
      projection(names_.fused_qkv, queries + 2 * keys);
    } else {
      projection(in_attention("q_proj"), queries);
      projection(in_attention("k_proj"), keys);
      projection(in_attention("v_proj"), keys);
    }
    if (config_.query_key_norm) {
      layer.query_norm = norm(in_attention("q_norm"), shape.dim.key);
      layer.key_norm = norm(in_attention("k_norm"), shape.dim.key);
    }
    if (shape.has_sinks) layer.sinks = pool_.floats(prefix_ + in_attention("sinks"), {shape.heads});
  }

  void add_latent_attention(const LayerShape& shape, LayerWeights& layer) {
    const Expansion head = shape.mla.value();
    const int64_t queries = int64_t{shape.heads} * (head.key + shape.dim.value);
    const int64_t rank = config_.query_rank;
    LatentWeights& latent = layer.latent.emplace();
    if (rank > 0) {
      latent.query_down = linear(in_attention("q_a_proj"), config_.hidden, rank, config_.qkv_bias);
      layer.query_norm = norm(in_attention("q_a_layernorm"), rank);
    }
    latent.query_up = rank > 0 ? linear(in_attention("q_b_proj"), rank, queries, false)
                               : linear(in_attention("q_proj"), config_.hidden, queries, false);
    latent.compression = linear(in_attention("kv_a_proj_with_mqa"), config_.hidden,
                                shape.query_dim(), config_.qkv_bias);
    layer.key_norm = norm(in_attention("kv_a_layernorm"), shape.dim.key);
    latent.expansion = linear(in_attention("kv_b_proj"), shape.dim.key,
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
    return {Gate::apart, linear(place + "gate_proj", config_.hidden, width, has_bias),
            linear(place + "up_proj", config_.hidden, width, has_bias),
            linear(place + "down_proj", width, config_.hidden, has_bias)};
  }

  void add_mixture(LayerWeights& layer) {
    const Mixture& mixture = config_.mixture;
    const bool is_gpt_oss = config_.family->routing == Routing::gpt_oss;
    layer.router =
        linear(is_gpt_oss ? "mlp.router" : "mlp.gate", config_.hidden, mixture.experts, is_gpt_oss);
    if (mixture.by_sigmoid) {
      layer.choice_bias =
          pool_.floats(prefix_ + "mlp.gate.e_score_correction_bias", {mixture.experts});
    }
    if (mixture.shared_width > 0)
      layer.mlp = gated_mlp("mlp.shared_experts.", mixture.shared_width, config_.mlp_bias);
    if (first_under(pool_.left(), prefix_ + "mlp.experts.gate_up_proj") != nullptr)
      return add_stacked_experts(is_gpt_oss, layer);
    for (int64_t expert = 0; expert < mixture.experts; ++expert)
      layer.experts.push_back(
          gated_mlp(fmt::format("mlp.experts.{}.", expert), mixture.width, false));
  }

  void add_stacked_experts(bool is_gpt_oss, LayerWeights& layer) {
    const int64_t experts = config_.mixture.experts;
    const int64_t width = config_.mixture.width;
    const int64_t hidden = config_.hidden;
    const std::string up = prefix_ + "mlp.experts.gate_up_proj";
    const std::string down = prefix_ + "mlp.experts.down_proj";
    // Checkpoints have both layouts. One of the two tensors may be square, but never both.
    const auto has_shape = [&](const std::string& name, int64_t rows, int64_t columns) {
      return pool_.left().contains(name) &&
             pool_.left().at(name).shape == std::vector{experts, rows, columns};
    };
    const bool inputs_first =
        is_gpt_oss || (has_shape(up, hidden, 2 * width) && has_shape(down, width, hidden));
    const Affine ups =
        pool_.map(up, up + "_bias", {hidden, 2 * width, is_gpt_oss, inputs_first, experts});
    const Affine downs =
        pool_.map(down, down + "_bias", {width, hidden, is_gpt_oss, inputs_first, experts});
    for (int64_t expert = 0; expert < experts; ++expert) {
      layer.experts.push_back({is_gpt_oss ? Gate::even_channels : Gate::first_half, std::nullopt,
                               entry_of(ups, expert), entry_of(downs, expert)});
    }
  }

  void refuse_leftovers() {
    // Older files also store masks and frequencies, which follow from the config. And a capture is
    // of the exact model; presets load the scales.
    for (const char* unused : {"bias", "masked_bias", "rotary_emb.inv_freq", "k_scale", "v_scale",
                               "k_zero_point", "v_zero_point"}) {
      pool_.drop(prefix_ + in_attention(unused));
    }
    if (const StoredTensor* left = first_under(pool_.left(), prefix_)) {
      left->fail(fmt::format("a '{}' model with this config.json has no use for it",
                             config_.family->model_type));
    }
  }

  Affine norm(const std::string& name, int64_t width) {
    Affine gain{pool_.floats(prefix_ + name + ".weight", {width})};
    if (architecture_.layer_norm) gain.bias = pool_.floats(prefix_ + name + ".bias", {width});
    return gain;
  }

  Affine linear(const std::string& name, int64_t inputs, int64_t outputs, bool has_bias) {
    return pool_.map(prefix_ + name + ".weight", prefix_ + name + ".bias",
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

Checkpoint open_checkpoint(const std::filesystem::path& folder, const DecoderConfig& config,
                           Reach reach) {
  const Architecture::Names& names = config.family->architecture->names;
  Assembler assembler(folder, config);
  Checkpoint checkpoint{assembler.embedding(names.token_embedding, config.vocabulary), {}, {}};
  if (names.position_embedding != nullptr) {
    checkpoint.position_embedding =
        assembler.embedding(names.position_embedding, config.shape.context);
  }
  for (const LayerShape& layer : config.shape.layers)
    checkpoint.layers.push_back(assembler.layer(layer));
  if (reach == Reach::logits) checkpoint.head = assembler.head(checkpoint.token_embedding);
  return checkpoint;
}

}  // namespace kvlens
