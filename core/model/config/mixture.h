#pragma once

#include <vector>

#include "core/base/layer_index.h"
#include "core/model/config/text_config.h"

namespace kvlens {

/// How a mixture of experts stands in for the MLP.
struct Mixture {
  std::vector<bool> in_layer;  ///< by the layer's index; the rest means nothing if none has it
  int64_t experts = 0;
  int64_t chosen = 0;  ///< for each token
  int64_t width = 0;
  int64_t shared_width = 0;  ///< of an MLP that every token also passes

  // The choice is among the experts of the best groups.
  int64_t groups = 1;
  int64_t chosen_groups = 1;
  /// Scores are sigmoids, to which the choice adds a bias, and a group counts its best two.
  /// Otherwise they are a softmax, and a group counts its best.
  bool by_sigmoid = false;
  bool normalises = false;  ///< the chosen scores to a sum of 1
  double gain = 1;

  bool has_experts(LayerIndex layer) const { return in_layer[to_int(layer)]; }
};

Mixture read_mixture(const TextConfig& config);

}  // namespace kvlens
