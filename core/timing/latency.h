#pragma once

#include <map>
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

/// By a layer's position and its codecs, for one capture.
using KnownTimings = std::map<std::pair<size_t, BySide<Codec>>, CodecTiming>;

/// Times only the layers that `known` lacks, and adds them to it.
PlanLatency measure_latency(Analyzer& analyzer, const Plan& plan, KnownTimings& known,
                            const Progress& progress = {});

}  // namespace kvlens
