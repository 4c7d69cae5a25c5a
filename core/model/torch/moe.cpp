#include "core/model/torch/moe.h"

#include <ATen/ops/ones_like.h>

#include <cmath>

namespace kvlens {
namespace {

/// Leaves only the scores of the best groups.
at::Tensor mask_to_top_groups(const at::Tensor& scores, const MoeConfig& moe) {
  if (moe.top_groups == moe.groups) return scores;
  const at::Tensor grouped = scores.unflatten(1, {moe.groups, -1});
  const at::Tensor choice_scores =
      std::get<0>(grouped.topk(moe.scoring == Scoring::biased_sigmoid ? 2 : 1)).sum(-1);
  const at::Tensor is_dropped =
      at::ones_like(choice_scores, at::kBool)
          .scatter_(1, std::get<1>(choice_scores.topk(moe.top_groups)), 0);
  return grouped.masked_fill(is_dropped.unsqueeze(-1), -INFINITY).flatten(1);
}

}  // namespace

Moe::Moe(const DecoderConfig& config, const MoeWeights& weights, at::TensorOptions options,
         bool keeps_experts)
    : moe_(config.moe),
      norm_(weights.norm, config, options),
      output_norm_(weights.output_norm, config, options),
      router_(weights.router, options.dtype(at::kFloat)),
      to_latent_(weights.to_latent, options),
      from_latent_(weights.from_latent, options),
      shared_expert_gate_(weights.shared_expert_gate, options),
      experts_(config, weights.experts, options, keeps_experts) {
  const at::TensorOptions wide = options.dtype(at::kFloat);
  if (weights.router_norm) router_norm_.emplace(weights.router_norm, config, options);
  if (weights.choice_bias) choice_bias_ = loaded_tensor(*weights.choice_bias, wide);
  if (weights.expert_scales) expert_scales_ = loaded_tensor(*weights.expert_scales, wide);
  if (weights.shared_expert)
    shared_expert_.emplace(*weights.shared_expert, config.activation, options);
}

ExpertChoices Moe::choose(const at::Tensor& logits) const {
  const at::Tensor scores =
      moe_.scoring == Scoring::softmax ? logits.softmax(-1) : logits.sigmoid();
  // Sigmoids that have saturated would tie where their logits do not.
  const at::Tensor ranked = moe_.scoring == Scoring::input_sigmoid ? logits
                            : choice_bias_.defined()               ? scores.add(choice_bias_)
                                                                   : scores;
  const at::Tensor chosen = std::get<1>(mask_to_top_groups(ranked, moe_).topk(moe_.top_k));
  const at::Tensor weights = scores.gather(1, chosen);
  if (moe_.normalizes) weights.div_(weights.sum(-1, true).add_(1e-20));
  if (expert_scales_.defined()) weights.mul_(expert_scales_.take(chosen));
  return {chosen, moe_.gain == 1 ? weights : weights.mul_(moe_.gain)};
}

at::Tensor Moe::routed(const at::Tensor& hidden, const std::function<void()>& before_chunk) const {
  const at::Tensor rows = hidden.flatten(0, 1);
  const at::Tensor x = norm_(rows);
  // Gemma 4's router has its own norm, and divides by sqrt(hidden).
  const at::Tensor logits =
      router_norm_ ? router_((*router_norm_)(rows).to(at::kFloat)).div_(std::sqrt(rows.size(1)))
                   : router_(x.to(at::kFloat));
  return experts_(to_latent_(x), choose(logits), before_chunk).unflatten(0, {hidden.size(0), -1});
}

at::Tensor Moe::output(const at::Tensor& hidden, const at::Tensor& routed) const {
  const at::Tensor sum =
      from_latent_.defined() ? from_latent_(routed.to(hidden.scalar_type())) : routed;
  if (shared_expert_) {
    const at::Tensor x = norm_(hidden);
    const at::Tensor shared = (*shared_expert_)(x);
    shared_expert_gate_.defined() ? sum.addcmul_(shared, shared_expert_gate_(x).sigmoid_())
                                  : sum.add_(shared);
  }
  return output_norm_(sum);
}

}  // namespace kvlens
