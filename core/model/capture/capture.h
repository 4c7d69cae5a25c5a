#pragma once

#include <string>
#include <vector>

#include "core/base/model_shape.h"
#include "core/base/tensor.h"
#include "core/runtime/codec/format/rope.h"

namespace kvlens {

struct CapturedLayer {
  BySide<Tensor> cache;  ///< [KV heads, tokens, dim], keys after RoPE
  /// [heads, queries, query dim]; may be empty. A shared cache has a query of each layer that reads
  /// it at every position: the owner's, then its `readers`'. Such positions repeat.
  Tensor queries;
  /// The position of the cache's first token: above 0 if a sliding layer has dropped some.
  int64_t first_token = 0;
  std::vector<int64_t> query_positions;  ///< counted from `first_token`
  std::vector<float> sinks;
  BySide<Rope> rope;
  /// Σ WᵀW over the output projection's blocks for a KV head's query heads: what an error in a
  /// value costs. [KV heads, dim, dim] on the host; may be empty.
  Tensor output_moment;

  int64_t tokens() const { return cache.key.extent.tokens; }
  /// The channels of the queries that meet a side: all for keys, but in MLA some for each.
  Tensor queries_for(Side side, const Tensor& all) const {
    const int64_t keys = cache.key.extent.dim;
    if (side == Side::key) return {all.channels(0, keys), all.storage};
    return all.extent.dim > keys ? Tensor{all.channels(keys, all.extent.dim - keys), all.storage}
                                 : Tensor();
  }
  /// `keep` as it applies to the tokens that this layer holds.
  Keep local(Keep keep) const {
    return {keep.first > first_token ? keep.first - first_token : 0, keep.last, keep.group};
  }
  TokenRange quantized_tokens(Keep keep) const { return local(keep).quantized(tokens()); }
};

/// The K and V that a model cached for one text. Tensors may lie on the host or on the GPU.
struct Capture {
  ModelShape shape;
  BySlot<CapturedLayer> layers;
  int64_t tokens = 0;
  std::vector<int64_t> token_ids;  ///< may be empty
  std::string config;              ///< the model's config.json; may be empty

  /// One number for each token: its id or, with no ids, the bits of one of its cached values.
  std::vector<int64_t> text_identity() const;
};

}  // namespace kvlens
