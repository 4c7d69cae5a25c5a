#pragma once

#include <string>
#include <vector>

#include "core/model/capture/capture.h"
#include "core/plan/fit/text_overlap.h"
#include "core/plan/preset/plan.h"

namespace kvlens {

/// Which frozen numbers a side of a layer runs with on a capture, and so which tokens may judge it.
struct FitUse {
  FitOrigin origin = FitOrigin::none;
  int64_t judged_from = 0;         ///< counted among the tokens that the layer holds
  bool saved_fit_skipped = false;  ///< the preset's own were calibrated on tokens of the later half

  auto operator<=>(const FitUse&) const = default;
};

FitUse fit_use(const LayerPlan& plan, Side side, const CapturedLayer& layer,
               const TextOverlap& text);

/// One side's frozen numbers, and what they cost on the judged tokens.
struct ScaleReport {
  FitUse use;
  float least_scale = 0;  ///< both 0 without a fixed scale
  float greatest_scale = 0;
  // Shares of each KV head's quantized values; empty without a fixed scale.
  std::vector<double> clipped{};
  std::vector<double> flushed{};
};

/// "calibrated on a.txt (512 tokens), and scored on this separate text". Empty for dynamic scales.
std::string describe(FitUse use, const LayerPlan& plan, Side side);

}  // namespace kvlens
