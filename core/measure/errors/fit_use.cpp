#include "core/measure/errors/fit_use.h"

#include <fmt/core.h>

#include <algorithm>

namespace kvlens {

FitUse fit_use(const LayerPlan& plan, Side side, const CapturedLayer& layer,
               const TextOverlap& text) {
  const Codec& codec = plan.codecs[side];
  if (!codec.needs_fit()) return {codec.has_fixed_scale() ? FitOrigin::assumed : FitOrigin::none};
  // The judged tokens start on the edge of a group, so that they are scaled as within the whole.
  const int64_t group = std::max(codec.token_group, 1);
  const int64_t half = layer.tokens() / 2 / group * group;
  const SharedCalibration& saved = plan.calibrations[side];
  if (!saved) return {FitOrigin::capture, half};
  // Only tokens after the last overlap judge a saved fit.
  const std::vector<TokenRange> overlaps = text.seen_by(saved->texts);
  const TokenRange unjudged{layer.first_token, overlaps.empty() ? 0 : overlaps.back().end};
  const int64_t seen = ceil_div(unjudged.size(), group) * group;
  return seen <= half ? FitUse{saved->origin, seen} : FitUse{FitOrigin::capture, half, true};
}

std::string describe(FitUse use, const LayerPlan& plan, Side side) {
  if (use.origin == FitOrigin::none) return {};
  if (use.origin == FitOrigin::assumed) return "default scale of 1, neither loaded nor calibrated";
  if (use.origin == FitOrigin::capture) {
    return fmt::format(
        "calibrated on this capture's first {} tokens, and scored on the rest{}", use.judged_from,
        use.saved_fit_skipped
            ? "; the saved calibration was not used, because it was made on this same text"
            : "");
  }
  const std::string& source = plan.calibrations[side]->source;
  if (use.origin == FitOrigin::loaded)
    return fmt::format("scales loaded from {}", source.empty() ? "the preset" : source);
  return fmt::format("calibrated on {}, and scored on {}", source.empty() ? "another text" : source,
                     use.judged_from == 0
                         ? "this separate text"
                         : fmt::format("the tokens after the first {}", use.judged_from));
}

}  // namespace kvlens
