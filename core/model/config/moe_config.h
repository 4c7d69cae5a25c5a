#pragma once

#include <vector>

#include "core/base/layer_index.h"
#include "core/model/config/text_config.h"

namespace kvlens {

/// How a mixture of experts replaces the MLP.
struct MoeConfig {
  ByLayer<bool> has_experts;  ///< the rest means nothing if no layer has
  int64_t experts = 0;
  int64_t top_k = 0;  ///< experts for each token
  int64_t expert_width = 0;
  int64_t shared_width = 0;  ///< of an MLP that every token also passes

  // The choice is among the experts of the best groups.
  int64_t groups = 1;
  int64_t top_groups = 1;
  /// Scores are sigmoids, to which the choice adds a bias, and a group counts its best two.
  /// Otherwise they are a softmax, and a group counts its best.
  bool by_sigmoid = false;
  bool normalizes = false;  ///< the chosen scores to a sum of 1
  double gain = 1;
};

MoeConfig read_moe_config(const TextConfig& config);

}  // namespace kvlens
