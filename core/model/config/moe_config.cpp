#include "core/model/config/moe_config.h"

#include <fmt/core.h>

#include "core/base/model_shape.h"
#include "core/model/config/layer_kinds.h"

namespace kvlens {
namespace {

constexpr int64_t kMaxExperts = 65536;

int64_t expert_count(const TextConfig& config) {
  for (const char* key : {"n_routed_experts", "num_local_experts"}) {
    if (config[key].is_set()) return config[key].integer(0, kMaxExperts);
  }
  return config["num_experts"].integer(0, kMaxExperts);
}

int64_t width_at(const Json& setting) { return setting.integer(1, kMaxWidth); }

/// Gives experts to every so many layers.
void choose_every(const Json& step, MoeConfig& moe) {
  for (const LayerIndex layer : moe.has_experts.indices())
    moe.has_experts[layer] = (to_int(layer) + 1) % step.integer(1, kMaxLayers, 1) == 0;
}

void mark_listed(const Json& layers, bool has_experts, MoeConfig& moe) {
  if (!layers.is_set()) return;
  for (const Json& layer : layers.items()) {
    if (const int64_t index = layer.integer(0, kMaxLayers); index < std::ssize(moe.has_experts))
      moe.has_experts[static_cast<LayerIndex>(index)] = has_experts;
  }
}

bool any_layer_has_experts(const MoeConfig& moe) {
  return moe.has_experts != ByLayer<bool>(moe.has_experts.size());
}

void read_groups(const TextConfig& config, MoeConfig& moe) {
  if (!any_layer_has_experts(moe)) return;
  moe.groups = config["n_group"].integer(1, moe.experts, 1);
  moe.top_groups = config["topk_group"].integer(1, moe.groups, 1);
  if (moe.experts % moe.groups != 0 || moe.experts / moe.groups < 2) {
    config["n_group"].fail(fmt::format(
        "{} experts cannot be split into {} equal groups of two or more", moe.experts, moe.groups));
  }
}

void read_qwen(const TextConfig& config, MoeConfig& moe) {
  choose_every(config["decoder_sparse_step"], moe);
  mark_listed(config["mlp_only_layers"], false, moe);
  moe.expert_width = width_at(config["moe_intermediate_size"]);
  moe.shared_width = config["shared_expert_intermediate_size"].integer(0, kMaxWidth, 0);
  moe.normalizes = config["norm_topk_prob"].flag(false);
}

void read_deepseek(const TextConfig& config, MoeConfig& moe) {
  const int64_t first = config["first_k_dense_replace"].integer(0, kMaxLayers, 0);
  for (const LayerIndex layer : moe.has_experts.indices())
    moe.has_experts[layer] = to_int(layer) >= first;
  moe.expert_width = width_at(config["moe_intermediate_size"]);
  moe.shared_width = moe.expert_width * config["n_shared_experts"].integer(0, kMaxExperts, 0);
  const bool is_v3 = config.family->routing == Routing::deepseek_v3;
  if (is_v3) moe.scoring = Scoring::biased_sigmoid;
  // For V2, transformers does not read this key.
  moe.normalizes = is_v3 && config["norm_topk_prob"].flag(false);
  moe.gain = config["routed_scaling_factor"].positive(1);
  if (is_v3 || config["topk_method"].text("greedy") != "greedy") read_groups(config, moe);
}

void read_nemotron(const TextConfig& config, MoeConfig& moe) {
  const ByLayer<LayerKind> kinds = layer_kinds(config);
  for (const LayerIndex layer : kinds.indices())
    moe.has_experts[layer] = kinds[layer] == LayerKind::experts;
  moe.expert_width = width_at(config["moe_intermediate_size"]);
  moe.shared_width = config["moe_shared_expert_intermediate_size"].integer(0, kMaxWidth, 0);
  moe.latent_width = config["moe_latent_size"].integer(1, kMaxWidth, 0);
  moe.scoring = Scoring::biased_sigmoid;
  moe.normalizes = config["norm_topk_prob"].flag(false);
  moe.gain = config["routed_scaling_factor"].positive(1);
  read_groups(config, moe);
}

void read_llama4(const TextConfig& config, MoeConfig& moe) {
  config["moe_layers"].is_set() ? mark_listed(config["moe_layers"], true, moe)
                                : choose_every(config["interleave_moe_layer_step"], moe);
  moe.expert_width = moe.shared_width = width_at(config["intermediate_size"]);
  moe.scoring = Scoring::input_sigmoid;
}

/// Every layer has experts, and the chosen scores sum to 1.
void read_like_mixtral(const TextConfig& config, MoeConfig& moe) {
  const Routing routing = config.family->routing;
  moe.has_experts.assign(config.layer_count(), true);
  moe.is_beside_mlp = routing == Routing::gemma4;
  moe.expert_width =
      moe.is_beside_mlp ? width_at(config["moe_intermediate_size"]) : config.intermediate();
  moe.has_biases = moe.is_clamped = routing == Routing::gpt_oss;
  if (routing == Routing::minimax) moe.scoring = Scoring::biased_sigmoid;
  moe.normalizes = true;
}

}  // namespace

MoeConfig read_moe_config(const TextConfig& config) {
  const Routing routing = config.family->routing;
  MoeConfig moe{ByLayer<bool>(config.layer_count())};
  if (routing == Routing::gemma4 ? config["enable_moe_block"].flag(false)
                                 : routing != Routing::none)
    moe.experts = expert_count(config);
  if (moe.experts == 0) return moe;

  switch (routing) {
    case Routing::qwen: read_qwen(config, moe); break;
    case Routing::deepseek_v2:
    case Routing::deepseek_v3: read_deepseek(config, moe); break;
    case Routing::nemotron: read_nemotron(config, moe); break;
    case Routing::llama4: read_llama4(config, moe); break;
    default: read_like_mixtral(config, moe);
  }
  if (any_layer_has_experts(moe)) {
    moe.top_k =
        config[routing == Routing::gemma4 ? "top_k_experts" : "num_experts_per_tok"].integer(
            1, moe.experts / moe.groups * moe.top_groups);
  }
  return moe;
}

ByLayer<int64_t> read_mlp_widths(const TextConfig& config, const MoeConfig& moe) {
  const Family& family = *config.family;
  const int64_t widened = family.shares_caches && config["use_double_wide_mlp"].flag(false)
                              ? config["num_kv_shared_layers"].integer(0, kMaxLayers, 0)
                              : 0;
  const ByLayer<LayerKind> kinds = layer_kinds(config);
  ByLayer<int64_t> widths(config.layer_count());
  for (const LayerIndex layer : widths.indices()) {
    const bool has_mlp = family.layer_pattern == LayerPattern::one_part_each
                             ? kinds[layer] == LayerKind::mlp
                             : moe.is_beside_mlp || !moe.has_experts[layer];
    if (has_mlp)
      widths[layer] =
          config.intermediate() * (to_int(layer) + widened >= config.layer_count() ? 2 : 1);
  }
  return widths;
}

}  // namespace kvlens
