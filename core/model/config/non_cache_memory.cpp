#include "core/model/config/non_cache_memory.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/model/config/moe_config.h"

namespace kvlens {
namespace {

constexpr double kPlainBytes = 2;
constexpr double kMostBytes = 0x1p46;  // so that any batch of it still fits an integer

/// In double, as a config's sizes may multiply to anything.
double size_at(const Json& setting, std::optional<int64_t> fallback = {}) {
  return static_cast<double>(setting.integer(0, kMaxWidth, fallback));
}

int64_t whole(double bytes) { return static_cast<int64_t>(std::min(bytes, kMostBytes)); }

/// Counts of weights, or the bytes that each takes, by how checkpoints quantize them.
struct Weights {
  double plain = 0;
  double linear = 0;
  double experts = 0;

  double bytes(const Weights& each) const {
    return plain * each.plain + linear * each.linear + experts * each.experts;
  }
};

/// Integers with a 16-bit scale for each group.
Weights grouped_integers(const Json& bits, const Json& group_size) {
  const double group = group_size.real(0);
  const double bytes = size_at(bits) / 8 + (group > 0 ? kPlainBytes / group : 0);
  return {kPlainBytes, bytes, bytes};
}

std::optional<Weights> bytes_of_each(const Json& quantization) {
  const std::string method = quantization["quant_method"].text("");
  if (method == "fp8") return Weights{kPlainBytes, 1, 1};
  if (method == "mxfp4") return Weights{kPlainBytes, kPlainBytes, 4.25 / 8};
  if (method == "awq" || method == "gptq")
    return grouped_integers(quantization["bits"], quantization["group_size"]);
  if (quantization.is_set() && method != "compressed-tensors") return std::nullopt;

  std::vector<Json> schemes;
  if (const Json groups = quantization["config_groups"]; groups.is_set()) {
    for (const auto& [name, group] : groups.members()) {
      if (group["weights"].is_set()) schemes.push_back(group["weights"]);
    }
  }
  if (schemes.size() > 1) return std::nullopt;
  return schemes.empty() ? Weights{kPlainBytes, kPlainBytes, kPlainBytes}
                         : grouped_integers(schemes[0]["num_bits"], schemes[0]["group_size"]);
}

/// The linear attention of Qwen3-Next and its successors.
struct DeltaNet {
  explicit DeltaNet(const TextConfig& config)
      : key_dim(size_at(config["linear_key_head_dim"], 128)),
        keys(size_at(config["linear_num_key_heads"], 16) * key_dim),
        values(size_at(config["linear_num_value_heads"], 32) *
               size_at(config["linear_value_head_dim"], 128)),
        remembered_tokens(size_at(config["linear_conv_kernel_dim"], 4) - 1),
        state_number_bytes(config["mamba_ssm_dtype"].text("") == "float32" ? 4 : kPlainBytes) {}

  double weights_per_channel() const { return 2 * keys + 3 * values; }
  double state_bytes() const {
    return (2 * keys + values) * remembered_tokens * kPlainBytes +
           values * key_dim * state_number_bytes;
  }

  double key_dim, keys, values, remembered_tokens, state_number_bytes;
};

double attention_weights(const TextConfig& config, const LayerShape& layer) {
  const auto hidden = static_cast<double>(config.hidden());
  const double heads = layer.heads;
  if (layer.mla) {
    const double queries = heads * (layer.mla->key + layer.dim.value);
    const double rank = size_at(config["q_lora_rank"], 0);
    return (rank > 0 ? (hidden + queries) * rank : hidden * queries) +
           hidden * (layer.query_dim() + heads * layer.mla->value) +
           layer.dim.key * heads * (layer.mla->key + layer.mla->value);
  }
  const bool gates_output = config.family->layer_pattern == LayerPattern::most_recur;
  const bool values_are_keys = config["attention_k_eq_v"].is_on() && layer.attention.window == 0;
  return hidden * ((gates_output ? 2 : 1) * heads * layer.dim.key + heads * layer.dim.value +
                   layer.kv_heads * (layer.dim.key + (values_are_keys ? 0 : layer.dim.value)));
}

void add_mlp(const TextConfig& config, const MoeConfig& moe, LayerIndex layer, Weights& weights) {
  const double channels =
      (config.architecture().layer_norm ? 2 : 3) * static_cast<double>(config.hidden());
  const bool is_moe = moe.has_experts[layer];
  weights.linear +=
      channels * static_cast<double>(is_moe ? moe.shared_width : config.intermediate());
  if (is_moe) weights.experts += channels * static_cast<double>(moe.experts * moe.expert_width);
  if (config["enable_moe_block"].is_on()) {  // Gemma 4 has experts beside its MLP
    weights.experts +=
        channels * size_at(config["num_experts"]) * size_at(config["moe_intermediate_size"]);
  }
}

/// Roughly, as a plain transformer.
double vision_weights(const Json& vision) {
  const double width = size_at(vision["embed_dim"], vision["hidden_size"].integer(0, kMaxWidth, 0));
  const double depth = size_at(vision[vision.has("depth") ? "depth" : "num_hidden_layers"], 0);
  return 12 * width * width * depth;
}

void add_weights(const TextConfig& config, const ModelShape& shape, NonCacheMemory& non_cache) {
  const std::optional<Weights> each = bytes_of_each(config.quantization());
  if (!each) return;
  const MoeConfig moe = read_moe_config(config);
  const auto hidden = static_cast<double>(config.hidden());
  const bool learns_positions = config.architecture().names.position_embedding != nullptr;
  const int64_t embedded = (config.ties_embeddings() ? 1 : 2) * config.vocabulary() +
                           (learns_positions ? shape.context : 0);

  Weights all{hidden * static_cast<double>(embedded) +
              vision_weights(config.file["vision_config"])};
  all.plain += size_at(config["vocab_size_per_layer_input"], 0) * shape.layer_count *
               size_at(config["hidden_size_per_layer_input"], 0);
  all.linear += shape.uncached_layers * hidden * DeltaNet(config).weights_per_channel();
  for (const LayerShape& layer : shape.layers) all.linear += attention_weights(config, layer);
  for (const LayerIndex layer : shape.layer_indices()) add_mlp(config, moe, layer, all);
  non_cache.weight_bytes = whole(all.bytes(*each));

  // A draft layer also projects the hidden state and the next token's embedding into one.
  Weights draft{2 * hidden * hidden, attention_weights(config, shape.layers.back())};
  add_mlp(config, moe, LayerIndex{shape.layer_count - 1}, draft);
  non_cache.draft_weight_bytes = whole(non_cache.draft_layers * draft.bytes(*each));
}

}  // namespace

NonCacheMemory read_non_cache_memory(const TextConfig& config, const ModelShape& shape) {
  NonCacheMemory non_cache;
  if (shape.is_hybrid)
    non_cache.state_bytes = whole(shape.uncached_layers * DeltaNet(config).state_bytes());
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
