#include <fmt/core.h>

#include "core/model/weights/module_reader.h"

namespace kvlens {
namespace {

using Gate = MlpWeights::Gate;

struct MlpNames {
  const char* gate;  ///< null without one
  const char* up;
  const char* down;
};

struct MlpSizes {
  int64_t outer;
  int64_t inner;
  bool has_bias = false;
};

MlpWeights take_mlp(const ModuleReader& module, MlpNames names, MlpSizes sizes) {
  const bool is_fused = module.architecture().fused_gate;
  const auto widening = [&](const char* name) {
    return module.linear(name, sizes.outer, (is_fused ? 2 : 1) * sizes.inner, sizes.has_bias);
  };
  const bool has_gate = names.gate != nullptr;
  return {is_fused   ? Gate::first_half
          : has_gate ? Gate::separate
                     : Gate::none,
          has_gate ? std::optional(widening(names.gate)) : std::nullopt, widening(names.up),
          module.linear(names.down, sizes.inner, sizes.outer, sizes.has_bias)};
}

/// Whether two stacks are [experts, inputs, outputs]. Checkpoints have both layouts. One of the
/// two may be square, but never both.
bool stacks_have_inputs_first(const ModuleReader& experts, MlpSizes sizes) {
  const auto has_shape = [&](const char* name, int64_t rows, int64_t columns) {
    const auto found = experts.pool.remaining().find(experts.prefix + name);
    return found != experts.pool.remaining().end() &&
           found->second.shape == std::vector{experts.config.moe.experts, rows, columns};
  };
  return has_shape("gate_up_proj", sizes.outer, 2 * sizes.inner) &&
         has_shape("down_proj", sizes.inner, sizes.outer);
}

std::vector<MlpWeights> take_stacked_experts(const ModuleReader& experts, MlpSizes sizes) {
  const MoeConfig& moe = experts.config.moe;
  const bool is_fused = experts.has("gate_up_proj");
  const bool inputs_first =
      is_fused && (moe.is_clamped || stacks_have_inputs_first(experts, sizes));
  const auto stack = [&](const char* name, int64_t inputs, int64_t outputs) {
    return experts.stack(name, {inputs, outputs, sizes.has_bias, inputs_first, moe.experts});
  };
  std::vector<LinearWeights> gates;
  Gate gating = is_fused ? (moe.is_clamped ? Gate::interleaved : Gate::first_half) : Gate::none;
  if (!is_fused && experts.architecture().moe.gate != nullptr) {
    gates = stack("gate_proj", sizes.outer, sizes.inner);
    gating = Gate::separate;
  }
  const std::vector<LinearWeights> ups = is_fused
                                             ? stack("gate_up_proj", sizes.outer, 2 * sizes.inner)
                                             : stack("up_proj", sizes.outer, sizes.inner);
  const std::vector<LinearWeights> downs = stack("down_proj", sizes.inner, sizes.outer);
  std::vector<MlpWeights> all;
  all.reserve(ups.size());
  for (size_t i = 0; i < ups.size(); ++i)
    all.push_back(
        {gating, gates.empty() ? std::nullopt : std::optional(gates[i]), ups[i], downs[i]});
  return all;
}

/// Tools that rewrite a checkpoint may give an expert's parts the usual names.
MlpNames expert_names(const ModuleReader& experts) {
  const Architecture::MoeNames& own = experts.architecture().moe;
  const Architecture::MoeNames usual;
  const Architecture::MoeNames& names =
      own.gate != nullptr && experts.has("0.gate_proj.") ? usual : own;
  return {names.gate, names.up, names.down};
}

std::vector<MlpWeights> take_experts(const ModuleReader& experts) {
  const MoeConfig& moe = experts.config.moe;
  const MlpSizes sizes{moe.latent_width > 0 ? moe.latent_width : experts.config.hidden,
                       moe.expert_width, moe.has_biases};
  if (experts.has("down_proj")) return take_stacked_experts(experts, sizes);
  const MlpNames names = expert_names(experts);
  std::vector<MlpWeights> all;
  all.reserve(moe.experts);
  for (int64_t expert = 0; expert < moe.experts; ++expert)
    all.push_back(take_mlp(experts.within(fmt::format("{}.", expert)), names, sizes));
  return all;
}

}  // namespace

DenseMlpWeights take_dense_mlp_weights(const ModuleReader& layer, int64_t width) {
  const DecoderConfig& config = layer.config;
  const Architecture::Names& names = layer.architecture().names;
  DenseMlpWeights dense{layer.norm(names.mlp_norm),
                        take_mlp(layer, {names.mlp_gate, names.mlp_up, names.mlp_down},
                                 {config.hidden, width, config.mlp_bias}),
                        {}};
  if (config.moe.is_beside_mlp)
    dense.output_norm = layer.norm(fmt::format("{}_1", names.mlp_output_norm));
  return dense;
}

MoeWeights take_moe_weights(const ModuleReader& layer) {
  const DecoderConfig& config = layer.config;
  const MoeConfig& moe = config.moe;
  const Architecture::Names& norms = layer.architecture().names;
  const Architecture::MoeNames& names = layer.architecture().moe;
  // In memory, transformers calls every mixture "mlp", and it can save one so.
  const ModuleReader block = layer.within(layer.has("mlp.experts.") ? "mlp." : names.prefix);
  MoeWeights weights;
  if (moe.is_beside_mlp) {
    weights.norm = layer.norm(fmt::format("{}_2", norms.mlp_norm));
    weights.output_norm = layer.norm(fmt::format("{}_2", norms.mlp_output_norm));
    weights.router_norm = {block.vector("router.scale", config.hidden)};
    weights.expert_scales = block.vector("router.per_expert_scale", moe.experts);
  } else {
    weights.norm = layer.norm(norms.mlp_norm);
  }
  weights.router = block.linear(names.router, config.hidden, moe.experts, moe.has_biases);
  if (moe.scoring == Scoring::biased_sigmoid)
    weights.choice_bias = block.vector(names.choice_bias, moe.experts);
  weights.experts = take_experts(block.within("experts."));
  if (moe.latent_width > 0) {
    weights.to_latent =
        block.linear("fc1_latent_proj", config.hidden, moe.latent_width, config.mlp_bias);
    weights.from_latent =
        block.linear("fc2_latent_proj", moe.latent_width, config.hidden, config.mlp_bias);
  }
  if (moe.shared_width == 0) return weights;
  weights.shared_expert = take_mlp(block.within(std::string(names.shared_expert) + "."),
                                   {names.gate, names.up, names.down},
                                   {config.hidden, moe.shared_width, config.mlp_bias});
  if (names.shared_expert_gate != nullptr)
    weights.shared_expert_gate = block.linear(names.shared_expert_gate, config.hidden, 1);
  return weights;
}

}  // namespace kvlens
