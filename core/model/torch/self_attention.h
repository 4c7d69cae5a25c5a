#pragma once

#include <memory>

#include "core/model/torch/attention.h"
#include "core/model/torch/operations.h"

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
  /// The same for a later layer that shares the cache. The owner has stored these positions, and
  /// perhaps later ones.
  virtual at::Tensor attend_as_reader(const Queries& queries, LayerIndex reader) = 0;
};

/// A layer's projections into the cache and out of attention.
class SelfAttention {
 public:
  virtual ~SelfAttention() = default;

  /// Of the [batch, tokens, hidden] states at these positions.
  virtual at::Tensor operator()(const at::Tensor& x, Positions positions, KvCache& cache) const = 0;
  /// As a `CapturedLayer` has it; undefined if the values are not what attention mixes.
  virtual at::Tensor output_moment() const { return {}; }
};

/// Of the layer `index`, which owns the cache `shape` or reads it.
std::unique_ptr<SelfAttention> make_multi_head_attention(const DecoderConfig& config,
                                                         LayerIndex index, const LayerShape& shape,
                                                         const SelfAttentionWeights& weights,
                                                         at::TensorOptions options);
std::unique_ptr<SelfAttention> make_latent_attention(const DecoderConfig& config,
                                                     const LayerShape& shape,
                                                     const SelfAttentionWeights& weights,
                                                     at::TensorOptions options);

/// [batch, tokens, heads × dim] as [batch, heads, tokens, dim].
inline at::Tensor split_heads(const at::Tensor& x, int64_t dim) {
  return x.unflatten(2, {-1, dim}).transpose(1, 2);
}
inline at::Tensor merge_heads(const at::Tensor& x) { return x.transpose(1, 2).flatten(2); }

}  // namespace kvlens
