#pragma once

#include "core/model/torch/moe.h"
#include "core/model/torch/recurrence.h"
#include "core/model/torch/self_attention.h"

namespace kvlens {

/// What every block is told of the tokens that it is given.
struct TokenInputs {
  Positions positions{};
  /// Each layer's own embedding, where a model has them: [batch or 1, tokens, layers, width].
  at::Tensor by_layer{};
};

/// What a block's mixer remembers of earlier tokens. It uses the one that suits it.
struct MixerMemory {
  KvCache* cache;
  RecurrentState* state;
};

/// One layer of any supported family, with its weights on the device:
/// x += mixer(norm(x)), then x += mlp(norm(x)). Either half may be absent.
class DecoderBlock {
 public:
  DecoderBlock(const DecoderConfig& config, LayerIndex index, const LayerWeights& weights,
               at::TensorOptions options, bool keeps_experts);

  /// Updates the [batch, tokens, hidden] states in place. `before_chunk` is called often enough to
  /// cancel from.
  void forward(const at::Tensor& hidden, const TokenInputs& tokens, MixerMemory memory,
               const std::function<void()>& before_chunk) const;
  /// Of a block with attention.
  at::Tensor output_moment() const { return attention_->output_moment(); }

 private:
  at::Tensor mix(const at::Tensor& hidden, Positions positions, MixerMemory memory) const;
  /// `routed` is these states' part of `Moe::routed`, if the layer has experts.
  at::Tensor feed_forward(const at::Tensor& hidden, const at::Tensor& routed) const;
  at::Tensor from_layer_input(const at::Tensor& hidden, const at::Tensor& embedding) const;

  const DecoderConfig& config_;
  LayerIndex index_;
  bool is_mla_;
  Norm mixer_norm_, mixer_output_norm_;
  std::unique_ptr<SelfAttention> attention_;
  std::optional<Recurrence> recurrence_;
  Norm dense_norm_, dense_output_norm_, mlp_output_norm_;
  std::optional<Mlp> dense_;
  std::optional<Moe> moe_;
  Linear layer_input_gate_, layer_input_projection_;
  Norm layer_input_norm_;
  at::Tensor output_scale_;
};

}  // namespace kvlens
