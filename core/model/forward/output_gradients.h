#pragma once

#include <numeric>
#include <span>
#include <vector>

#include "core/base/progress.h"
#include "core/model/forward/fitted_plan.h"
#include "core/runtime/codec/stages/error_sums.h"

namespace kvlens {

/// How much work estimates a window's sensitivities. More of either lowers their noise.
struct GradientEffort {
  int passes = 2;       ///< backward, each from its own random direction of the logits
  int64_t queries = 0;  ///< that are kept of each layer
};

/// What a plan for one layer loses while the rest of the cache stays exact.
struct LayerLoss {
  std::vector<double> kl;  ///< for each KV head, summed over the scored positions
  double late_kl = 0;      ///< of all heads, through the queries of the window's second half
  SquaredError output{};   ///< of the layer's attention

  double total_kl() const { return std::reduce(kl.begin(), kl.end()); }
};

/// One window's keys and values, with the gradient of the model's output at its attention outputs.
///
/// To second order, a change Δz of the logits has KL = ½ E[(r·Δz)²], where r has the covariance
/// diag(p) − p pᵀ. With g as the gradient of Σ r·z at a query's attention output, a change Δo of
/// that output costs ½ E[(g·Δo)²]. Δo is computed in full, so it holds the softmax's curvature and
/// the errors that add up over tokens. The costs of different queries are summed.
class OutputGradients {
 public:
  virtual ~OutputGradients() = default;

  /// It runs no layer of the model. Neighbours that have the same codec decode it once.
  virtual std::vector<LayerLoss> losses(CacheSlot slot, std::span<const FittedLayer> plans,
                                        const Progress& progress) = 0;
};

}  // namespace kvlens
