#pragma once

#include <string>

#include "core/model/config/config.h"
#include "core/model/config/moe_config.h"
#include "core/model/config/recurrence_config.h"
#include "core/model/config/rope.h"
#include "core/model/config/weight_quantization.h"

namespace kvlens {

enum class Activation { silu, gelu, gelu_tanh, relu, squared_relu, clamped_swiglu };

/// Everything that the forward pass needs, apart from the weights.
struct DecoderConfig {
  const Family* family = nullptr;
  ModelShape shape;
  int64_t hidden = 0;
  int64_t vocabulary = 0;
  ByLayer<int64_t> mlp_widths;  ///< 0 where a layer has no dense MLP
  int64_t query_rank = 0;       ///< of MLA's query projection; 0 if it is not factored
  // Of the table that holds an embedding for each layer; 0 without one.
  int64_t layer_input_width = 0;
  int64_t layer_input_vocabulary = 0;
  NormKind norm = NormKind::rms;
  double epsilon = 0;
  double logit_cap = 0;
  Activation activation = Activation::silu;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool query_key_norm = false;
  bool qkv_by_head = false;
  bool gates_attention = false;
  bool full_layers_lack_values = false;
  bool is_parallel = false;  ///< the MLP reads the same states as attention
  bool ties_embeddings = false;
  MoeConfig moe;
  RecurrenceConfig recurrence;
  ByLayer<RopeScheme> ropes;  ///< of the layers that own a cache
  WeightQuantization quantization;

  const RopeScheme& rope_of(const LayerShape& layer) const { return ropes[layer.index]; }
  bool takes_values_from_keys(const LayerShape& layer) const {
    return full_layers_lack_values && layer.attention.window == 0;
  }
  /// Of one routed expert's matrices.
  int64_t expert_parameters() const;
};

/// Refuses, by name, any setting that the forward pass would not honour.
DecoderConfig read_decoder_config(const Json& file, std::string name);

}  // namespace kvlens
