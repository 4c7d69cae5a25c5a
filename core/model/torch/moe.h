#pragma once

#include "core/model/torch/experts.h"
#include "core/model/torch/norm.h"

namespace kvlens {

/// A layer's mixture of experts, from its norm on.
class Moe {
 public:
  Moe(const DecoderConfig& config, const MoeWeights& weights, at::TensorOptions options,
      bool keeps_experts);

  /// The routed experts' sum for [batch, tokens, hidden] states. It takes all tokens at once, so
  /// that each expert is loaded once.
  at::Tensor routed(const at::Tensor& hidden, const std::function<void()>& before_chunk) const;
  /// The whole output for some of those states, given their part of that sum, which is used up.
  at::Tensor output(const at::Tensor& hidden, const at::Tensor& routed) const;

 private:
  ExpertChoices choose(const at::Tensor& logits) const;

  const MoeConfig& moe_;
  Norm norm_, output_norm_;
  std::optional<Norm> router_norm_;
  Linear router_, to_latent_, from_latent_, shared_expert_gate_;
  at::Tensor choice_bias_, expert_scales_;  // [experts], where it has them
  Experts experts_;
  std::optional<Mlp> shared_expert_;
};

}  // namespace kvlens
