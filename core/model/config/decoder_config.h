#pragma once

#include <string>

#include "core/model/config/config.h"
#include "core/model/config/moe_config.h"
#include "core/model/config/rope.h"
#include "core/model/config/weight_quantization.h"

namespace kvlens {

enum class Activation { silu, gelu, gelu_tanh, relu };

/// Everything that the forward pass needs, apart from the weights.
struct DecoderConfig {
  const Family* family = nullptr;
  ModelShape shape;
  int64_t hidden = 0;
  int64_t intermediate = 0;
  int64_t vocabulary = 0;
  int64_t query_rank = 0;  ///< of MLA's query projection; 0 if it is not factored
  double epsilon = 0;
  double logit_cap = 0;
  Activation activation = Activation::silu;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool query_key_norm = false;
  bool ties_embeddings = false;
  MoeConfig moe;
  RopeScheme full_rope;
  RopeScheme sliding_rope;
  WeightQuantization quantization;

  const RopeScheme& rope_of(const LayerShape& layer) const {
    return layer.attention.window > 0 ? sliding_rope : full_rope;
  }
};

/// Refuses, by name, any setting that the forward pass would not honour.
DecoderConfig read_decoder_config(const Json& file, std::string name);

}  // namespace kvlens
