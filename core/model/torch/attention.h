#pragma once

#include <ATen/core/Tensor.h>

#include "core/base/model_shape.h"
#include "core/runtime/backend/arithmetic.h"

namespace kvlens {

/// For a step of generation: the position of each sequence's one new token.
struct RaggedPositions {
  std::vector<int64_t> on_host;
  std::vector<bool> is_idle;  ///< the sequence has ended
  at::Tensor on_device;
};

/// Where some tokens lie in their sequences.
struct Positions {
  int64_t start = 0;                        ///< of the first, in all sequences
  const RaggedPositions* ragged = nullptr;  ///< in place of that

  /// Of `count` tokens, in a shape that broadcasts over [batch, heads, tokens, dim].
  at::Tensor as_tensor(int64_t count, at::TensorOptions options) const;
};

struct Queries {
  at::Tensor vectors;                       ///< [batch, heads, queries, dim]
  int64_t start;                            ///< the position of the first
  at::Tensor sinks;                         ///< one more logit for each head; may be undefined
  const RaggedPositions* ragged = nullptr;  ///< in place of `start`

  TokenRange positions() const { return {start, start + vectors.size(2)}; }
};

/// The tokens that some query at these positions sees.
TokenRange visible_to_any(TokenRange positions, const AttentionSpec& spec);
at::Tensor arange_like(TokenRange range, const at::Tensor& like);
/// Bounds a tile of scores: to what a CPU's caches hold, or to what fills a GPU.
inline int64_t scores_per_tile(const at::Tensor& like) {
  return like.is_cuda() ? 1 << 26 : 1 << 21;
}
/// `Operand::rounded`, on rows.
at::Tensor rounded(const at::Tensor& rows, Operand operand);
/// [KV heads, group, queries, n] times [KV heads, n, m]
at::Tensor grouped_matmul(const at::Tensor& rows, const at::Tensor& matrices);
/// softmax(softcap(scale · q kᵀ)) over the tokens that each query sees, with a sink as one more
/// logit. `products` is q kᵀ, as [KV heads, group, queries, tokens], and is used up. `positions` is
/// [queries, 1].
at::Tensor softmax_weights(const at::Tensor& products, const at::Tensor& positions,
                           TokenRange tokens, const AttentionSpec& spec, const at::Tensor& sinks);

/// Causal attention over a [batch, KV heads, tokens, dim] cache that reaches at least to the last
/// query.
at::Tensor attend(const Queries& queries, const BySide<at::Tensor>& cache, const LayerShape& shape);

/// The same for `ragged` queries. The cache must be finite beyond each sequence's end.
at::Tensor attend_ragged(const Queries& queries, const BySide<at::Tensor>& cache,
                         const LayerShape& shape);

/// One sequence's keys or values. While decoding, a token leaves the unquantized window as later
/// ones arrive, so early queries read it exact and later ones read it quantized.
struct DecodingCache {
  at::Tensor latest;         ///< [KV heads, tokens, dim], as the latest query reads it
  at::Tensor unquantized{};  ///< the exact vectors of `changing`
  TokenRange changing{};     ///< quantized in `latest`, but not for the first query
  Keep keep{};
};

/// Up to the token `end`.
BySide<DecodingCache> in_float32(const BySide<DecodingCache>& cache, int64_t end);

/// `attend` for one sequence of the batch, with each query reading the cache as it was in its own
/// step of decoding.
at::Tensor attend_as_decoding(const Queries& queries, int64_t sequence,
                              const BySide<DecodingCache>& cache, const LayerShape& shape,
                              const Arithmetic& arithmetic);
/// The same with the scores written out in float32, for a tile of queries at a time.
at::Tensor attend_in_float32(const Queries& queries, int64_t sequence,
                             const BySide<DecodingCache>& cache, const LayerShape& shape,
                             const Arithmetic& arithmetic);

}  // namespace kvlens
