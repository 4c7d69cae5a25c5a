#pragma once

// Causal attention of many queries in float32, and its gradients. LibTorch's kernels call MKL,
// which on AMD's processors has a third of this speed.

#include <span>

#include "core/base/model_shape.h"
#include "core/base/tensor.h"

namespace kvlens::cpu {

/// One sequence. Each tensor is float32.
struct SequenceAttention {
  struct Cache {
    TensorView latest;         ///< [KV heads, tokens, dim], as the last query reads it
    TensorView unquantized{};  ///< of `changing`
    TokenRange changing{};     ///< a query reads these exact until `keep` has them quantized
    Keep keep{};
  };

  TensorView queries;  ///< [heads, queries, dim]
  int64_t start;       ///< the position of the first
  BySide<Cache> cache;
  AttentionSpec spec;
  std::span<const float> sinks;  ///< one more logit for each head; may be empty
  TensorView output;
  TensorView log_sums;  ///< [heads, queries, 1]: the log of each softmax's denominator
};

/// The backward pass of attention that has run, over a cache with no `changing` tokens.
struct AttentionGradients {
  SequenceAttention forward;
  TensorView of_output;  ///< given
  TensorView of_queries;
  BySide<TensorView> of_cache;  ///< [heads, tokens, dim]: each query head's share
};

void run(const SequenceAttention& attention);
void run(const AttentionGradients& gradients);

}  // namespace kvlens::cpu
