#pragma once

#include <vector>

#include "core/base/layer_index.h"
#include "core/model/config/text_config.h"

namespace kvlens {

/// What makes scores of a router's logits.
enum class Scoring {
  softmax,         ///< a group counts its best
  biased_sigmoid,  ///< the choice adds a bias to them, and a group counts its best two
  input_sigmoid    ///< they multiply an expert's input, not its output
};

/// How a mixture of experts replaces the MLP.
struct MoeConfig {
  ByLayer<bool> has_experts;  ///< the rest means nothing if no layer has
  int64_t experts = 0;
  int64_t top_k = 0;  ///< experts for each token
  int64_t expert_width = 0;
  int64_t shared_width = 0;  ///< of an MLP that every token also passes
  int64_t latent_width =
      0;  ///< if not 0, experts work between two projections, on so many channels
  /// The layer keeps its MLP, and the experts have norms of their own.
  bool is_beside_mlp = false;
  bool has_biases = false;  ///< in the router and the experts
  bool is_clamped = false;  ///< the experts have gpt-oss's SwiGLU

  // The choice is among the experts of the best groups.
  int64_t groups = 1;
  int64_t top_groups = 1;
  Scoring scoring = Scoring::softmax;
  bool normalizes = false;  ///< the chosen scores to a sum of 1
  double gain = 1;
};

MoeConfig read_moe_config(const TextConfig& config);

/// The width of each layer's dense MLP; 0 where it has none. A shared expert does not count.
ByLayer<int64_t> read_mlp_widths(const TextConfig& config, const MoeConfig& moe);

}  // namespace kvlens
