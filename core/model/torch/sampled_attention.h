#pragma once

#include "core/model/forward/output_gradients.h"
#include "core/model/torch/transformer.h"
#include "core/runtime/backend/backend.h"

namespace kvlens {

/// Some of one layer's queries, which stand for all of them.
struct SampledQueries {
  std::vector<int64_t> positions;  ///< ascending
  at::Tensor vectors;              ///< [heads, queries, dim]
  at::Tensor gradients;            ///< at their outputs: [passes, heads, queries, dim]
  at::Tensor weights;              ///< how many queries each stands for
  at::Tensor sinks;
};

struct SampledCache {
  BySide<at::Tensor> cache;             ///< [KV heads, tokens, dim]
  std::vector<SampledQueries> readers;  ///< of each layer that attends over it
};

/// `prefills` are those of the window.
std::unique_ptr<OutputGradients> make_output_gradients(BySlot<SampledCache> layers,
                                                       std::vector<TokenRange> prefills,
                                                       Transformer& transformer, Backend& backend);

}  // namespace kvlens
