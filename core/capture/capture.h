#pragma once

#include <string>
#include <vector>

#include "core/base/tensor.h"
#include "core/model/model_shape.h"

namespace kvlens {

struct CapturedLayer {
  BySide<Tensor> cache;  ///< [KV heads, tokens, dim], keys after RoPE
  Tensor queries;        ///< [heads, queries, dim]; may be empty
  /// The position of the cache's first token: above 0 if a sliding layer has dropped some.
  int64_t first_token = 0;
  std::vector<int64_t> query_positions;  ///< counted from `first_token`
  std::vector<float> sinks;
  std::vector<float> rope_frequencies;

  int64_t tokens() const { return cache.key.extent.tokens; }
  /// `keep` as it applies to the tokens that this layer holds.
  Keep local(Keep keep) const {
    return {keep.first > first_token ? keep.first - first_token : 0, keep.last, keep.group};
  }
  TokenRange quantized_tokens(Keep keep) const { return local(keep).quantized(tokens()); }
};

/// The K and V that a model cached for one text. Tensors may lie on the host or on the GPU.
struct Capture {
  ModelShape shape;
  std::vector<CapturedLayer> layers;  ///< in step with `shape.layers`
  int64_t tokens = 0;
  std::vector<int64_t> token_ids;  ///< may be empty
  std::string config;              ///< the model's config.json; may be empty
};

}  // namespace kvlens
