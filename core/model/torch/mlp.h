#pragma once

#include <functional>

#include "core/model/torch/linear.h"

namespace kvlens {

class Mlp {
 public:
  Mlp(const MlpWeights& weights, Activation activation, at::TensorOptions options);

  at::Tensor operator()(const at::Tensor& x) const;

 private:
  MlpWeights::Gate gating_;
  Activation activation_;
  Linear gate_, up_, down_;
};

/// The routed experts of one layer. Each is loaded when a token first chooses it.
class Experts {
 public:
  /// Unless it `keeps` them, only one expert is in memory at a time.
  Experts(const DecoderConfig& config, const LayerWeights& weights, at::TensorOptions options,
          bool keeps);

  /// Of [rows, hidden] states, in float32. `before_chunk` is called often enough to cancel from.
  at::Tensor operator()(const at::Tensor& x, const std::function<void()>& before_chunk) const;

 private:
  /// The top-k experts and their routing weights, each [rows, chosen].
  std::pair<at::Tensor, at::Tensor> route(const at::Tensor& x) const;
  Mlp expert(int64_t index) const;

  const DecoderConfig& config_;
  const LayerWeights& weights_;
  at::TensorOptions options_;
  Linear router_;
  at::Tensor score_correction_bias_;
  mutable std::vector<std::optional<Mlp>> kept_;  // empty if it keeps none
};

}  // namespace kvlens
