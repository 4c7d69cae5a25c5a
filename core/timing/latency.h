#pragma once

#include <optional>
#include <vector>

#include "core/analysis/analyzer.h"
#include "core/timing/timing.h"

namespace kvlens {

/// How long our kernels take to encode and decode all captured tokens of each layer.
struct PlanLatency {
  std::vector<std::optional<CodecTiming>> layers;  ///< nothing where the plan quantizes nothing

  /// Each quartile and the bytes, summed over the quantized layers; nothing if there are none.
  std::optional<CodecTiming> total() const;
};

PlanLatency measure_latency(Analyzer& analyzer, const Plan& plan, const Progress& progress = {});

}  // namespace kvlens
