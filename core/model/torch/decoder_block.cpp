#include "core/model/torch/decoder_block.h"

#include <algorithm>

namespace kvlens {
namespace {

/// Rows times the square of their width: what two cores get through in about half a second.
constexpr int64_t kWorkPerChunk = int64_t{1} << 32;

/// Bounds the activations, and the wait for Cancel. MLA's queries are many times the usual size.
int64_t tokens_per_chunk(const at::Tensor& hidden, bool is_mla) {
  int64_t rows = rows_per_pass(hidden.device()) / (is_mla ? 4 : 1);
  if (!hidden.is_cuda())
    rows = std::clamp<int64_t>(kWorkPerChunk / hidden.size(2) / hidden.size(2), 1, rows);
  return std::clamp<int64_t>(rows / hidden.size(0), 1, hidden.is_cuda() ? rows : 512);
}

}  // namespace

DecoderBlock::DecoderBlock(const DecoderConfig& config, LayerIndex index,
                           const LayerWeights& weights, at::TensorOptions options,
                           bool keeps_experts)
    : is_mla_(weights.latent.has_value()),
      mlp_norm_(weights.mlp_norm, config, options),
      mlp_output_norm_(weights.mlp_output_norm, config, options) {
  if (const std::optional<CacheSlot> slot = config.shape.slot_of(index)) {
    attention_norm_ = {weights.attention_norm, config, options};
    attention_output_norm_ = {weights.attention_output_norm, config, options};
    attention_.emplace(config, config.shape.layers[*slot], weights, options);
  }
  if (weights.mlp) mlp_.emplace(*weights.mlp, config.activation, options);
  if (weights.router) experts_.emplace(config, weights, options, keeps_experts);
}

void DecoderBlock::forward(const at::Tensor& hidden, int64_t start, KvCache* cache,
                           const std::function<void()>& before_chunk) const {
  const std::vector<at::Tensor> chunks = hidden.split(tokens_per_chunk(hidden, is_mla_), 1);
  for (const at::Tensor& chunk : chunks) {
    before_chunk();
    if (attention_)
      chunk.add_(attention_output_norm_((*attention_)(attention_norm_(chunk), start, *cache)));
    start += chunk.size(1);
  }
  // Experts take all tokens at once, so that each is loaded once.
  const at::Tensor routed =
      experts_ ? (*experts_)(mlp_norm_(hidden).flatten(0, 1), before_chunk) : at::Tensor();
  for (const at::Tensor& chunk : chunks) {
    before_chunk();
    if (mlp_) chunk.add_(mlp_output_norm_((*mlp_)(mlp_norm_(chunk))));
  }
  if (experts_) hidden.add_(routed.view_as(hidden));
}

}  // namespace kvlens
