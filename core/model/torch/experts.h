#pragma once

#include <functional>

#include "core/model/torch/mlp.h"

namespace kvlens {

/// The experts that each token has chosen. Both tensors are [rows, top k].
struct ExpertChoices {
  at::Tensor experts;
  at::Tensor weights;  ///< float32
};

/// The routed experts of one layer. Each is loaded when a token first chooses it.
class Experts {
 public:
  /// Unless it `keeps` them, only one expert is in memory at a time.
  Experts(const DecoderConfig& config, std::span<const MlpWeights> weights,
          at::TensorOptions options, bool keeps);

  /// The weighted sum for [rows, width] inputs, in float32. `before_chunk` is called often enough
  /// to cancel from.
  at::Tensor operator()(const at::Tensor& x, const ExpertChoices& choices,
                        const std::function<void()>& before_chunk) const;

 private:
  // Both add to `sum`.
  void run_one_by_one(const at::Tensor& x, const ExpertChoices& choices, const at::Tensor& sum,
                      const std::function<void()>& before_chunk) const;
  void run_in_batches(const at::Tensor& x, const ExpertChoices& choices, const at::Tensor& sum,
                      const std::function<void()>& before_chunk) const;

  std::shared_ptr<const Mlp> expert(int64_t index) const;
  bool weighs_inputs() const { return config_.moe.scoring == Scoring::input_sigmoid; }

  const DecoderConfig& config_;
  std::span<const MlpWeights> weights_;
  at::TensorOptions options_;
  mutable std::vector<std::shared_ptr<const Mlp>> kept_;  // empty if it keeps none
};

}  // namespace kvlens
