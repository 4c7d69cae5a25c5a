#include "core/model/config/moe_config.h"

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

void read_qwen(const TextConfig& config, MoeConfig& moe) {
  const int64_t step = config["decoder_sparse_step"].integer(1, kMaxLayers, 1);
  for (const LayerIndex layer : moe.has_experts.indices())
    moe.has_experts[layer] = (to_int(layer) + 1) % step == 0;
  if (const Json dense = config["mlp_only_layers"]; dense.is_set()) {
    for (const Json& layer : dense.items()) {
      if (const int64_t index = layer.integer(0, kMaxLayers); index < config.layer_count())
        moe.has_experts[static_cast<LayerIndex>(index)] = false;
    }
  }
  moe.shared_width = config["shared_expert_intermediate_size"].integer(0, kMaxWidth, 0);
  moe.normalizes = config["norm_topk_prob"].flag(false);
}

void read_deepseek(const TextConfig& config, MoeConfig& moe) {
  const int64_t first = config["first_k_dense_replace"].integer(0, kMaxLayers, 0);
  for (const LayerIndex layer : moe.has_experts.indices())
    moe.has_experts[layer] = to_int(layer) >= first;
  moe.shared_width = moe.expert_width * config["n_shared_experts"].integer(0, kMaxExperts, 0);
  moe.by_sigmoid = config.family->routing == Routing::deepseek_v3;
  // For V2, transformers does not read this key.
  moe.normalizes = moe.by_sigmoid && config["norm_topk_prob"].flag(false);
  moe.gain = config["routed_scaling_factor"].positive(1);
  if (first >= config.layer_count() ||
      (!moe.by_sigmoid && config["topk_method"].text("greedy") == "greedy"))
    return;
  moe.groups = config["n_group"].integer(1, moe.experts, 1);
  moe.top_groups = config["topk_group"].integer(1, moe.groups, 1);
  if (moe.experts % moe.groups != 0 || moe.experts / moe.groups < 2) {
    config["n_group"].fail(fmt::format(
        "{} experts cannot be split into {} equal groups of two or more", moe.experts, moe.groups));
  }
}

}  // namespace

MoeConfig read_moe_config(const TextConfig& config) {
  const Routing routing = config.family->routing;
  MoeConfig moe{ByLayer<bool>(config.layer_count())};
  if (routing != Routing::none) moe.experts = expert_count(config);
  if (moe.experts == 0) return moe;

  if (routing == Routing::gpt_oss) {
    moe.has_experts.assign(config.layer_count(), true);
    moe.expert_width = config.intermediate();
    moe.normalizes = true;
  } else {
    moe.expert_width = config["moe_intermediate_size"].integer(1, kMaxWidth);
    routing == Routing::qwen ? read_qwen(config, moe) : read_deepseek(config, moe);
  }
  if (moe.has_experts != ByLayer<bool>(config.layer_count())) {
    moe.top_k = config["num_experts_per_tok"].integer(1, moe.experts / moe.groups * moe.top_groups);
  }
  return moe;
}

}  // namespace kvlens
