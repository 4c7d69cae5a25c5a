#include "core/model/torch/decoder_block.h"

#include <algorithm>

namespace kvlens {
namespace {

/// Rows times the square of their width: what two cores get through in about half a second.
constexpr int64_t kWorkOfAPiece = int64_t{1} << 32;

/// Bounds the activations, and the wait for Cancel. MLA's queries are many times the usual size.
int64_t tokens_per_piece(const at::Tensor& hidden, const LayerShape& shape) {
  int64_t rows = rows_per_pass(hidden.device()) / (shape.mla ? 4 : 1);
  if (!hidden.is_cuda())
    rows = std::clamp<int64_t>(kWorkOfAPiece / hidden.size(2) / hidden.size(2), 1, rows);
  return std::clamp<int64_t>(rows / hidden.size(0), 1, hidden.is_cuda() ? rows : 512);
}

}  // namespace

DecoderBlock::DecoderBlock(const DecoderConfig& config, const LayerShape& shape,
                           const LayerWeights& weights, at::TensorOptions options,
                           bool keeps_experts)
    : shape_(shape),
      attention_norm_(weights.attention_norm, config, options),
      attention_output_norm_(weights.attention_output_norm, config, options),
      mlp_norm_(weights.mlp_norm, config, options),
      mlp_output_norm_(weights.mlp_output_norm, config, options),
      attention_(config, shape, weights, options) {
  if (weights.mlp) mlp_.emplace(*weights.mlp, config.activation, options);
  if (weights.router) experts_.emplace(config, weights, options, keeps_experts);
}

void DecoderBlock::advance(const at::Tensor& hidden, int64_t start, KvCache& cache,
                           const std::function<void()>& before_piece) const {
  const std::vector<at::Tensor> pieces = hidden.split(tokens_per_piece(hidden, shape_), 1);
  for (const at::Tensor& piece : pieces) {
    before_piece();
    piece.add_(attention_output_norm_(attention_(attention_norm_(piece), start, cache)));
    start += piece.size(1);
  }
  // Experts take all tokens at once, so that each is loaded once.
  const at::Tensor routed =
      experts_ ? (*experts_)(mlp_norm_(hidden).flatten(0, 1), before_piece) : at::Tensor();
  for (const at::Tensor& piece : pieces) {
    before_piece();
    if (mlp_) piece.add_(mlp_output_norm_((*mlp_)(mlp_norm_(piece))));
  }
  if (experts_) hidden.add_(routed.view_as(hidden));
}

}  // namespace kvlens
