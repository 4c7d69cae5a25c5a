#pragma once

#include <ATen/core/Tensor.h>

#include "core/backend/arithmetic.h"
#include "core/model/model_shape.h"

namespace kvlens {

/// Causal attention of the [batch, heads, queries, dim] queries from position `start` on, over a
/// [batch, KV heads, tokens, dim] cache that reaches at least to the last of them.
at::Tensor attend(const at::Tensor& queries, const BySide<at::Tensor>& cache, int64_t start,
                  const AttentionSpec& spec);

/// One side of one sequence's cache, for queries that find different tokens quantized.
struct ChangingSide {
  at::Tensor latest;    ///< [KV heads, tokens, dim], as the last query reads it
  at::Tensor earlier;   ///< the exact vectors of `changing`
  TokenRange changing;  ///< quantized for the last query, but not for the first
  Keep keep;
};

/// The same for one sequence, with each query reading the cache as it was in its own step of
/// decoding. It works in float32, on a tile of queries at a time.
at::Tensor attend_as_decoding(const at::Tensor& queries, const BySide<ChangingSide>& cache,
                              int64_t start, const AttentionSpec& spec,
                              const Arithmetic& arithmetic);

}  // namespace kvlens
