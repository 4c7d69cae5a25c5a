#pragma once

#include "core/model/torch/mlp.h"
#include "core/model/torch/self_attention.h"

namespace kvlens {

/// One layer of any supported family, with its weights on the device:
/// x += attention(norm(x)), then x += mlp(norm(x)).
class DecoderBlock {
 public:
  /// A layer with no cache slot has no attention.
  DecoderBlock(const DecoderConfig& config, LayerIndex index, const LayerWeights& weights,
               at::TensorOptions options, bool keeps_experts);

  /// Updates, in place, the [batch, tokens, hidden] states at positions from `start` on. `cache` is
  /// null for a layer that has none. `before_chunk` is called often enough to cancel from.
  void forward(const at::Tensor& hidden, int64_t start, KvCache* cache,
               const std::function<void()>& before_chunk) const;

 private:
  bool is_mla_;
  Norm attention_norm_, attention_output_norm_, mlp_norm_, mlp_output_norm_;
  std::optional<SelfAttention> attention_;
  std::optional<Mlp> mlp_;
  std::optional<Experts> experts_;
};

}  // namespace kvlens
