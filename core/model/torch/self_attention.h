#pragma once

#include "core/model/torch/attention.h"
#include "core/model/torch/linear.h"
#include "core/model/torch/norm.h"

namespace kvlens {

/// K and V reach attention only through this, so nothing can bypass a capture or a codec.
class KvCache {
 public:
  virtual ~KvCache() = default;

  /// The length that the sequences will reach.
  virtual int64_t capacity() const = 0;
  /// Takes the [batch, heads, tokens, dim] tensors of the new tokens, after RoPE, and returns the
  /// attention output of their queries.
  virtual at::Tensor store_and_attend(const Queries& queries, const BySide<at::Tensor>& new_kv) = 0;
};

/// A layer's projections into the cache and out of attention.
class SelfAttention {
 public:
  SelfAttention(const DecoderConfig& config, const LayerShape& shape, const LayerWeights& weights,
                at::TensorOptions options);

  /// Of the [batch, tokens, hidden] states at positions from `start` on.
  at::Tensor operator()(const at::Tensor& x, int64_t start, KvCache& cache) const;

 private:
  class RotaryEmbedding;
  at::Tensor multi_head_attention(const at::Tensor& x, const RotaryEmbedding& rope, int64_t start,
                                  KvCache& cache) const;
  at::Tensor latent_attention(const at::Tensor& x, const RotaryEmbedding& rope, int64_t start,
                              KvCache& cache) const;

  const LayerShape& shape_;
  const RopeScheme& rope_;
  at::Tensor frequencies_, frequencies_when_long_, sinks_;
  std::vector<Linear> qkv_;
  Linear q_a_proj_, q_b_proj_, kv_a_proj_, kv_b_proj_;  // of MLA
  Norm query_norm_, key_norm_;
  Linear output_;
};

}  // namespace kvlens
