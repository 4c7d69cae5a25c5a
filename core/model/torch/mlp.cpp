#include "core/model/torch/mlp.h"

#include <ATen/ops/gelu.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/zeros.h>

#include <cmath>

namespace kvlens {
namespace {

at::Tensor activate(at::Tensor x, Activation activation) {
  switch (activation) {
    case Activation::gelu: return at::gelu_(x);
    case Activation::gelu_tanh: return at::gelu_(x, "tanh");
    case Activation::relu: return x.relu_();
    case Activation::silu: break;
  }
  return at::silu_(x);
}

/// gpt-oss: (up + 1) · gate · sigmoid(alpha · gate), with both clamped. `pairs` is [..., 2].
at::Tensor clamped_swiglu(const at::Tensor& pairs) {
  constexpr double kLimit = 7;
  constexpr double kAlpha = 1.702;
  const at::Tensor gate = pairs.select(-1, 0).clamp_max(kLimit);
  return pairs.select(-1, 1)
      .clamp(-kLimit, kLimit)
      .add_(1)
      .mul_(gate.mul(kAlpha).sigmoid_().mul_(gate));
}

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

Mlp::Mlp(const MlpWeights& weights, Activation activation, at::TensorOptions options)
    : gating_(weights.gating),
      activation_(activation),
      gate_(weights.gate, options),
      up_(weights.up, options),
      down_(weights.down, options) {}

at::Tensor Mlp::operator()(const at::Tensor& x) const {
  const at::Tensor up = up_(x);
  switch (gating_) {
    case MlpWeights::Gate::none: return down_(activate(up, activation_));
    case MlpWeights::Gate::separate: return down_(activate(gate_(x), activation_).mul_(up));
    case MlpWeights::Gate::interleaved: return down_(clamped_swiglu(up.unflatten(-1, {-1, 2})));
    case MlpWeights::Gate::first_half: break;
  }
  const std::vector<at::Tensor> halves = up.chunk(2, -1);
  return down_(activate(halves[0].contiguous(), activation_).mul_(halves[1]));
}

Experts::Experts(const DecoderConfig& config, const LayerWeights& weights,
                 at::TensorOptions options, bool keeps)
    : config_(config),
      weights_(weights),
      options_(options),
      router_(weights.router, options.dtype(at::kFloat)),
      kept_(keeps ? weights.experts.size() : 0) {
  if (weights.score_correction_bias)
    score_correction_bias_ =
        loaded_tensor(*weights.score_correction_bias, options.dtype(at::kFloat));
}

Mlp Experts::expert(int64_t index) const {
  const auto load = [&] { return Mlp(weights_.experts[index], config_.activation, options_); };
  if (kept_.empty()) return load();
  std::optional<Mlp>& kept = kept_[index];
  return kept ? *kept : kept.emplace(load());
}

std::pair<at::Tensor, at::Tensor> Experts::route(const at::Tensor& x) const {
  const MoeConfig& moe = config_.moe;
  const at::Tensor logits = router_(x.to(at::kFloat));
  const at::Tensor scores =
      moe.scoring == Scoring::biased_sigmoid ? logits.sigmoid() : logits.softmax(-1);
  const at::Tensor choice_scores =
      moe.scoring == Scoring::biased_sigmoid ? scores.add(score_correction_bias_) : scores;
  const at::Tensor chosen = std::get<1>(mask_to_top_groups(choice_scores, moe).topk(moe.top_k));
  const at::Tensor routing_weights = scores.gather(1, chosen);
  if (moe.normalizes) routing_weights.div_(routing_weights.sum(-1, true).add_(1e-20));
  return {chosen, routing_weights.mul_(moe.gain)};
}

at::Tensor Experts::operator()(const at::Tensor& x,
                               const std::function<void()>& before_chunk) const {
  const auto [chosen, routing_weights] = route(x);
  const at::Tensor by_expert = chosen.flatten().argsort(/*stable=*/true, 0);
  const std::vector<int64_t> counts = to_vector<int64_t>(chosen.flatten().bincount());
  const std::vector<at::Tensor> choices = by_expert.split_with_sizes(counts);
  at::Tensor sum = at::zeros(x.sizes(), routing_weights.options());
  for (int64_t index = 0; index < std::ssize(counts); ++index) {
    if (counts[index] == 0) continue;
    const Mlp mlp = expert(index);
    for (const at::Tensor& chunk : choices[index].split(rows_per_pass(x.device()))) {
      before_chunk();
      // No row chooses an expert twice, so these sums have one order.
      const at::Tensor rows = chunk.floor_divide(config_.moe.top_k);
      sum.index_add_(0, rows,
                     mlp(x.index_select(0, rows)).mul(routing_weights.take(chunk).unsqueeze(1)));
    }
  }
  return sum;
}

}  // namespace kvlens
