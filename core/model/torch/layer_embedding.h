#pragma once

#include "core/model/torch/linear.h"
#include "core/model/torch/norm.h"

namespace kvlens {

/// Gemma 4's per-layer inputs. With the token's embedding e and its row t of a second table, a
/// layer's input is its part of (norm(W e / sqrt(hidden)) + t · sqrt(width)) / sqrt(2).
class LayerEmbedding {
 public:
  LayerEmbedding(const DecoderConfig& config, const LayerEmbeddingWeights& weights,
                 at::TensorOptions options);

  /// [batch, tokens, layers, width], of ids on the host and their [batch, tokens, hidden]
  /// embeddings.
  at::Tensor operator()(const at::Tensor& ids, const at::Tensor& embeddings) const;

 private:
  const DecoderConfig& config_;
  const LinearWeights& table_;
  Linear projection_;
  Norm norm_;
};

/// x times sqrt(width), in place. Gemma rounds that factor to the type of x first.
at::Tensor scale_embeddings(const at::Tensor& x, int64_t width);

}  // namespace kvlens
