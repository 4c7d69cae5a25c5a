#include "core/model/config/mixture.h"

#include <fmt/core.h>

#include "core/base/model_shape.h"

namespace kvlens {
namespace {

constexpr int64_t kMaxExperts = 65536;

int64_t expert_count(const TextConfig& config) {
  for (const char* key : {"n_routed_experts", "num_local_experts"}) {
    if (config[key].is_set()) return config[key].integer(0, kMaxExperts);
  }
  return config["num_experts"].integer(0, kMaxExperts);
}

void read_qwen(const TextConfig& config, Mixture& mixture) {
  const int64_t step = config["decoder_sparse_step"].integer(1, kMaxLayers, 1);
  for (int layer = 0; layer < config.layer_count(); ++layer)
    mixture.in_layer[layer] = (layer + 1) % step == 0;
  if (const Json dense = config["mlp_only_layers"]; dense.is_set()) {
    for (const Json& layer : dense.items()) {
      if (const int64_t index = layer.integer(0, kMaxLayers); index < config.layer_count())
        mixture.in_layer[index] = false;
    }
  }
  mixture.shared_width = config["shared_expert_intermediate_size"].integer(0, kMaxWidth, 0);
  mixture.normalises = config["norm_topk_prob"].flag(false);
}

void read_deepseek(const TextConfig& config, Mixture& mixture) {
  const int64_t first = config["first_k_dense_replace"].integer(0, kMaxLayers, 0);
  for (int layer = 0; layer < config.layer_count(); ++layer)
    mixture.in_layer[layer] = layer >= first;
  mixture.shared_width = mixture.width * config["n_shared_experts"].integer(0, kMaxExperts, 0);
  mixture.by_sigmoid = config.family->routing == Routing::deepseek_v3;
  // For V2, transformers does not read this key.
  mixture.normalises = mixture.by_sigmoid && config["norm_topk_prob"].flag(false);
  mixture.gain = config["routed_scaling_factor"].positive(1);
  if (first >= config.layer_count() ||
      (!mixture.by_sigmoid && config["topk_method"].text("greedy") == "greedy"))
    return;
  mixture.groups = config["n_group"].integer(1, mixture.experts, 1);
  mixture.chosen_groups = config["topk_group"].integer(1, mixture.groups, 1);
  if (mixture.experts % mixture.groups != 0 || mixture.experts / mixture.groups < 2) {
    config["n_group"].fail(fmt::format("{} experts do not make {} equal groups of two or more",
                                       mixture.experts, mixture.groups));
  }
}

}  // namespace

Mixture read_mixture(const TextConfig& config) {
  const Routing routing = config.family->routing;
  Mixture mixture{std::vector<bool>(config.layer_count())};
  if (routing != Routing::none) mixture.experts = expert_count(config);
  if (mixture.experts == 0) return mixture;

  if (routing == Routing::gpt_oss) {
    mixture.in_layer.flip();
    mixture.width = config.intermediate();
    mixture.normalises = true;
  } else {
    mixture.width = config["moe_intermediate_size"].integer(1, kMaxWidth);
    routing == Routing::qwen ? read_qwen(config, mixture) : read_deepseek(config, mixture);
  }
  if (mixture.in_layer != std::vector<bool>(config.layer_count())) {
    mixture.chosen = config["num_experts_per_tok"].integer(
        1, mixture.experts / mixture.groups * mixture.chosen_groups);
  }
  return mixture;
}

}  // namespace kvlens
