#pragma once

#include "core/deploy/cost/estimate.h"

namespace kvlens {

/// One plan at one context length. The times are missing if the GPU's profile lacks a rate.
struct OutlookPoint {
  int64_t bytes = 0;  ///< of the batch on each GPU
  std::optional<PassCost> decode{};
  std::optional<PassCost> prefill{};
};

struct PlanOutlook {
  std::optional<Capacity> capacity;
  OutlookPoint chosen;  ///< at the deployment's context
  std::vector<OutlookPoint> curve{};
  std::vector<Cost> layers{};  ///< decode attention there
};

/// Estimates for several plans side by side, and over a range of lengths.
struct Outlook {
  Deployment deployment;
  std::vector<int64_t> contexts;
  std::vector<PlanOutlook> plans{};  ///< the first quantizes nothing; none if nothing can be said
  std::vector<std::string> remarks{};
};

Outlook outlook_for(std::span<const Preset> presets, const ModelShape& shape,
                    const Deployment& deployment);

/// Lengths that double up to the model's limit, and that limit.
std::vector<int64_t> usual_contexts(const ModelShape& shape);
/// The numbers of GPUs, doubling up to 32, that the model can be split over.
std::vector<int> usual_gpu_counts(const ModelShape& shape);
/// The first of those with room for an unquantized sequence, or else the last.
int fewest_gpus(const ModelShape& shape, Deployment deployment);

}  // namespace kvlens
