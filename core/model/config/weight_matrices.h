#pragma once

// How many weights each module of a model has, by its config. Norms and biases are left out.

#include "core/base/model_shape.h"
#include "core/model/config/moe_config.h"
#include "core/model/config/weight_formats.h"

namespace kvlens {

/// The weights of one module, or of the same module in all of a layer's experts.
struct WeightMatrix {
  std::string module;  ///< within its layer; empty for one that is never quantized
  double weights = 0;  ///< a double, as a config's sizes may multiply to anything
  WeightRole role = WeightRole::linear;
};
using WeightMatrices = std::vector<WeightMatrix>;

/// Throws `InputError` if the config says too little.
class ModelMatrices {
 public:
  ModelMatrices(const TextConfig& config, const ModelShape& shape);

  WeightMatrices of_layer(LayerIndex layer) const;
  /// Of one layer for multi-token prediction.
  WeightMatrices of_draft_layer() const;
  /// All that lies outside the layers but the output head: embeddings, and roughly any encoders.
  double outer_weights() const;

 private:
  void add_mlp(LayerIndex layer, WeightMatrices& all) const;
  void add_experts(WeightMatrices& all) const;

  const TextConfig& config_;
  const ModelShape& shape_;
  double hidden_;
  MoeConfig moe_;
  ByLayer<int64_t> mlp_widths_;
};

}  // namespace kvlens
