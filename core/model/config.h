#pragma once

#include <string>
#include <vector>

#include "core/base/json.h"
#include "core/model/family.h"
#include "core/model/model_shape.h"

namespace kvlens {

/// The cache that a config.json describes. Settings that only the forward pass needs are not read,
/// so a preset can be resolved for a model that cannot be run.
ModelShape read_model_shape(const Json& config, std::string name);

KvScheme kv_scheme_of(const Json& config);

enum class Activation { silu, gelu, gelu_tanh, relu };

/// Everything that the forward pass needs, apart from the weights.
struct DecoderConfig {
  const Family* family = nullptr;
  ModelShape shape;
  int64_t hidden = 0;
  int64_t intermediate = 0;
  int64_t vocabulary = 0;
  double epsilon = 0;
  Activation activation = Activation::silu;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool ties_embeddings = false;
  std::vector<float> rope_frequencies;  ///< radians a token for each channel pair; empty if none
};

/// Refuses, by name, any setting that the forward pass would not honour.
DecoderConfig read_decoder_config(const Json& config, std::string name);

}  // namespace kvlens
