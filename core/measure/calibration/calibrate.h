#pragma once

#include <span>

#include "core/base/progress.h"
#include "core/model/capture/capture.h"
#include "core/plan/fit/many_fits.h"
#include "core/plan/preset/preset.h"
#include "core/runtime/backend/backend.h"

namespace kvlens {

/// Of each document. A basis needs more queries than the errors do.
constexpr int64_t kQueriesForFits = 256;

struct CalibrationText {
  std::string name;
  std::vector<Capture> documents;
};

/// Throws `InputError` if no codec of the preset has anything to fit.
void check_calibratable(const Preset& preset);

/// `preset` with each of its codecs fitted on all of `texts`, in place of what it had saved.
/// Ignored layers are fitted too, so that the ignore list stays free to change. Scales that follow
/// the position cover a `context` of so many tokens, if the model has RoPE.
Preset calibrated(Preset preset, std::span<const CalibrationText> texts, Backend& backend,
                  int64_t context = 0, const Progress& progress = {});

/// A channel's range changes with the position, and so do the moments behind the published bases.
/// The range of a whole head hardly does.
inline bool follows_position(const Codec& codec) {
  const BasisKind basis = codec.transforms.get<Basis>().kind;
  return (codec.observes_range() && codec.per == Per::channel) || basis == BasisKind::wush ||
         basis == BasisKind::oscar;
}

/// To fit a codec on the tokens of a layer that lie before `end`, and on the queries among those.
FitTask task_on_start(const Codec& codec, const CapturedLayer& layer,
                      const AttentionSpec& attention, Side side, int64_t end, Backend& backend);

Site site_of(const CapturedLayer& layer, Side side);

}  // namespace kvlens
