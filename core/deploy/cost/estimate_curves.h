#pragma once

#include "core/deploy/cost/estimate.h"

namespace kvlens {

/// One plan at one context length.
struct EstimatePoint {
  int64_t bytes = 0;  ///< of the batch on the GPU that holds the most
  Times times{};
  int64_t state_bytes = 0;  ///< the part of `bytes` for recurrent state
};

struct PlanCurve {
  const Engine* engine = nullptr;  ///< null for the codecs alone
  std::optional<Capacity> capacity{};
  std::vector<std::string> memory_notes{};
  std::vector<std::string> speed_notes{};
  EstimatePoint chosen{};  ///< at the deployment's context
  std::vector<EstimatePoint> curve{};
  BySlot<double> layers{};  ///< the seconds of decode attention there; empty if there are no times
  BySlot<Cost> costs{};     ///< the same in detail, for KV Lens's kernels
};

/// A rate that the GPU's profile lacks leaves the times out, with a note.
PlanCurve plan_curve(const Estimate& estimate, std::span<const int64_t> contexts = {});

/// Estimates for several plans side by side, and over a range of lengths.
struct EstimateCurves {
  Deployment deployment;
  std::vector<int64_t> contexts;
  std::vector<PlanCurve> plans{};    ///< the first quantizes nothing; none if nothing can be said
  std::vector<std::string> notes{};  ///< warnings about the deployment
};

EstimateCurves estimate_curves(std::span<const Preset> presets, const ModelShape& shape,
                               const Deployment& deployment);

/// Lengths that double up to the model's limit, and that limit.
std::vector<int64_t> usual_contexts(const ModelShape& shape);
/// The numbers of GPUs, doubling up to 32, that the model can be split over.
std::vector<int> usual_gpu_counts(const ModelShape& shape, const Engine* engine = nullptr,
                                  const EngineFlags& flags = {});
/// The first of those with room for an unquantized sequence, or else the last.
int fewest_gpus(const ModelShape& shape, Deployment deployment);

}  // namespace kvlens
