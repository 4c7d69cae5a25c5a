#pragma once

#include "core/model/config/decoder_config.h"
#include "core/model/weights/layer_weights.h"
#include "core/model/weights/tensor_pool.h"

namespace kvlens {

/// Takes the tensors of one module from the pool, by their names within it.
struct ModuleReader {
  TensorPool& pool;
  const DecoderConfig& config;
  std::string prefix;  ///< such as "model.layers.0."

  const Architecture& architecture() const { return *config.family->architecture; }
  /// `place` ends with a dot, or is empty.
  ModuleReader within(const std::string& place) const { return {pool, config, prefix + place}; }
  /// Whether the name of any tensor that is left starts so.
  bool has(const std::string& start) const {
    return first_under(pool.remaining(), prefix + start) != nullptr;
  }

  StoredTensor vector(const std::string& name, int64_t width) const {
    return pool.floats(prefix + name, {width});
  }
  NormWeights norm(const std::string& name, int64_t width) const {
    NormWeights norm{vector(name + ".weight", width)};
    if (config.norm == NormKind::layer) norm.bias = vector(name + ".bias", width);
    return norm;
  }
  NormWeights norm(const std::string& name) const { return norm(name, config.hidden); }
  LinearWeights linear(const std::string& name, int64_t inputs, int64_t outputs,
                       bool has_bias = false) const {
    return pool.projection(prefix + name + ".weight", prefix + name + ".bias",
                           {inputs, outputs, has_bias, architecture().inputs_first});
  }
  /// Stored [outputs, inputs] in every family, as embeddings and heads are.
  LinearWeights table(const std::string& name, int64_t rows, int64_t width) const {
    return pool.projection(prefix + name + ".weight", {}, {width, rows});
  }
  /// The matrices that one tensor stacks. Their biases are in the tensor `name` + "_bias".
  std::vector<LinearWeights> stack(const std::string& name, const LinearShape& shape) const {
    const LinearWeights all = pool.projection(prefix + name, prefix + name + "_bias", shape);
    std::vector<LinearWeights> entries;
    entries.reserve(shape.stacked);
    for (int64_t index = 0; index < shape.stacked; ++index) entries.push_back(entry_of(all, index));
    return entries;
  }
};

// Each of these is given the reader of a layer.

/// A layer that reads another's cache has only the queries' part, and the output's.
SelfAttentionWeights take_attention_weights(const ModuleReader& layer, const LayerShape& shape,
                                            bool owns_cache);
DenseMlpWeights take_dense_mlp_weights(const ModuleReader& layer, int64_t width);
MoeWeights take_moe_weights(const ModuleReader& layer);

}  // namespace kvlens
