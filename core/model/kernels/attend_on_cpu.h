#pragma once

// Causal attention of many queries in float32. LibTorch's kernel calls MKL, which on AMD's
// processors has a third of this speed.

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
};

void run(const SequenceAttention& attention);

}  // namespace kvlens::cpu
