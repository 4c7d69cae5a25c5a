#include "core/model/config/non_cache_memory.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/model/config/moe_config.h"
#include "core/model/config/weight_formats.h"

namespace kvlens {
namespace {

/// In double, as a config's sizes may multiply to anything.
double size_at(const Json& setting, std::optional<int64_t> fallback = {}) {
  return static_cast<double>(setting.integer(0, kMaxWidth, fallback));
}

int64_t whole(double bytes) {
  return static_cast<int64_t>(std::min<double>(bytes, kMostWeightBytes));
}

/// The weights of one module, or of the same module in all of a layer's experts.
struct Matrix {
  std::string module;  ///< within its layer
  double weights = 0;
  WeightRole role = WeightRole::linear;
};
using Matrices = std::vector<Matrix>;

/// The linear attention of Qwen3-Next and its successors.
struct DeltaNet {
  explicit DeltaNet(const TextConfig& config)
      : key_dim(size_at(config["linear_key_head_dim"], 128)),
        keys(size_at(config["linear_num_key_heads"], 16) * key_dim),
        values(size_at(config["linear_num_value_heads"], 32) *
               size_at(config["linear_value_head_dim"], 128)),
        remembered_tokens(size_at(config["linear_conv_kernel_dim"], 4) - 1),
        state_number_bytes(config["mamba_ssm_dtype"].text("") == "float32" ? 4 : kPlainBytes) {}

  Matrices matrices(const TextConfig& config) const {
    const auto hidden = static_cast<double>(config.hidden());
    const Matrix output{"linear_attn.out_proj", hidden * values};
    if (config.family->model_type == "qwen3_next")
      return {{"linear_attn.in_proj_qkvz", hidden * 2 * (keys + values)}, output};
    return {{"linear_attn.in_proj_qkv", hidden * (2 * keys + values)},
            {"linear_attn.in_proj_z", hidden * values},
            output};
  }
  double state_bytes() const {
    return (2 * keys + values) * remembered_tokens * kPlainBytes +
           values * key_dim * state_number_bytes;
  }

  double key_dim, keys, values, remembered_tokens, state_number_bytes;
};

Matrices attention_matrices(const TextConfig& config, const LayerShape& layer) {
  const Architecture::Names& names = config.architecture().names;
  const auto hidden = static_cast<double>(config.hidden());
  const double heads = layer.heads;
  if (layer.mla) {
    const double queries = heads * (layer.mla->key + layer.dim.value);
    const double rank = size_at(config["q_lora_rank"], 0);
    return {{"self_attn.q_a_proj", hidden * rank},
            rank > 0 ? Matrix{"self_attn.q_b_proj", rank * queries}
                     : Matrix{"self_attn.q_proj", hidden * queries},
            {"self_attn.kv_a_proj_with_mqa", hidden * layer.query_dim()},
            {"self_attn.kv_b_proj", layer.dim.key * heads * (layer.mla->key + layer.mla->value)},
            {names.attention_output, hidden * heads * layer.mla->value}};
  }
  const bool gates_output = config.family->layer_pattern == LayerPattern::most_recur;
  const bool values_are_keys = config["attention_k_eq_v"].is_on() && layer.attention.window == 0;
  const auto fused_or = [&](const char* own) {
    return names.fused_qkv != nullptr ? names.fused_qkv : own;
  };
  return {{fused_or("self_attn.q_proj"), hidden * (gates_output ? 2 : 1) * heads * layer.dim.key},
          {fused_or("self_attn.k_proj"), hidden * layer.kv_heads * layer.dim.key},
          {fused_or("self_attn.v_proj"),
           values_are_keys ? 0 : hidden * layer.kv_heads * layer.dim.value},
          {names.attention_output, hidden * heads * layer.dim.value}};
}

void add_mlp(const TextConfig& config, const MoeConfig& moe, LayerIndex layer, Matrices& all) {
  const Architecture& architecture = config.architecture();
  const auto hidden = static_cast<double>(config.hidden());
  const auto add_gated = [&](const std::string& place, double width, WeightRole role) {
    for (const char* part : {"gate_proj", "up_proj", "down_proj"})
      all.push_back({place + part, hidden * width, role});
  };
  // The first expert stands for all.
  if (moe.has_experts[layer]) {
    const bool is_qwen = config.family->routing == Routing::qwen;
    add_gated(is_qwen ? "mlp.shared_expert." : "mlp.shared_experts.",
              static_cast<double>(moe.shared_width), WeightRole::linear);
    add_gated("mlp.experts.0.", static_cast<double>(moe.experts * moe.expert_width),
              WeightRole::expert);
  } else if (const auto width = static_cast<double>(config.intermediate());
             architecture.names.mlp_gate != nullptr) {
    add_gated("mlp.", width, WeightRole::linear);
  } else {
    all.push_back({architecture.names.mlp_up, hidden * width * (architecture.fused_gate ? 2 : 1)});
    all.push_back({architecture.names.mlp_down, hidden * width});
  }
  if (config["enable_moe_block"].is_on()) {  // Gemma 4 has experts beside its MLP
    add_gated("experts.0.",
              size_at(config["num_experts"]) * size_at(config["moe_intermediate_size"]),
              WeightRole::expert);
  }
}

/// Roughly, as a plain transformer.
double vision_weights(const Json& vision) {
  const double width = size_at(vision["embed_dim"], vision["hidden_size"].integer(0, kMaxWidth, 0));
  const double depth = size_at(vision[vision.has("depth") ? "depth" : "num_hidden_layers"], 0);
  return 12 * width * width * depth;
}

void add_weights(const TextConfig& config, const ModelShape& shape, NonCacheMemory& non_cache) {
  const std::optional<WeightFormats> formats = WeightFormats::of(config);
  if (!formats) return;
  const MoeConfig moe = read_moe_config(config);
  const Architecture::Names& names = config.architecture().names;
  const auto hidden = static_cast<double>(config.hidden());
  const double head = hidden * static_cast<double>(config.vocabulary());
  const auto bytes_of = [&](const Matrices& matrices, int layer) {
    double bytes = 0;
    for (const Matrix& matrix : matrices) {
      const std::string module = fmt::format("{}.{}.{}", names.layers, layer, matrix.module);
      bytes += matrix.weights * formats->bytes_per_weight(module, matrix.role);
    }
    return bytes;
  };

  double plain = head + vision_weights(config.file["vision_config"]) +
                 size_at(config["vocab_size_per_layer_input"], 0) * shape.layer_count *
                     size_at(config["hidden_size_per_layer_input"], 0);
  if (names.position_embedding != nullptr) plain += hidden * static_cast<double>(shape.context);
  double bytes = plain * kPlainBytes;
  if (!config.ties_embeddings())
    bytes += head * formats->bytes_per_weight("lm_head", WeightRole::head);
  bool is_dense = formats->is_plain() && !shape.is_hybrid;
  double layer_weights = 0;
  for (const LayerIndex layer : shape.layer_indices()) {
    const std::optional<CacheSlot> slot = shape.slot_of(layer);
    Matrices matrices =
        slot ? attention_matrices(config, shape.layers[*slot]) : DeltaNet(config).matrices(config);
    add_mlp(config, moe, layer, matrices);
    bytes += bytes_of(matrices, to_int(layer));
    for (const Matrix& matrix : matrices) {
      layer_weights += matrix.weights;
      is_dense = is_dense && matrix.role != WeightRole::expert;
    }
  }
  non_cache.weight_bytes = whole(bytes);
  if (is_dense) non_cache.dense = {config.hidden(), whole(layer_weights), whole(head)};

  // A draft layer also projects the hidden state and the next token's embedding into one.
  Matrices draft = attention_matrices(config, shape.layers.back());
  add_mlp(config, moe, LayerIndex{shape.layer_count - 1}, draft);
  non_cache.draft_weight_bytes =
      whole(non_cache.draft_layers *
            (bytes_of(draft, shape.layer_count) + 2 * hidden * hidden * kPlainBytes));
}

}  // namespace

NonCacheMemory read_non_cache_memory(const TextConfig& config, const ModelShape& shape) {
  NonCacheMemory non_cache;
  if (shape.is_hybrid)
    non_cache.state_bytes =
        whole(static_cast<double>(shape.recurrent_layers.size()) * DeltaNet(config).state_bytes());
  for (const char* key : {"num_nextn_predict_layers", "mtp_num_hidden_layers", "num_mtp_layers"}) {
    if (config[key].is_set()) non_cache.draft_layers = static_cast<int>(config[key].integer(0, 64));
  }
  try {
    add_weights(config, shape, non_cache);
  } catch (const InputError&) {  // a config may say enough for the cache, and not for the weights
    non_cache.weight_bytes.reset();
  }
  return non_cache;
}

}  // namespace kvlens
