#pragma once

#include "core/measure/calibration/calibrator.h"
#include "core/measure/sensitivity/trial_text.h"
#include "core/measure/tuning/goal.h"

namespace kvlens {

/// The unquantized tokens that suit a plan of about so many `bits` per value: those whose KL is
/// lowest once the codecs have paid for their bytes. They take at most `spare_bytes` more than the
/// goal's own.
Keep choose_keep(const Goal& goal, double bits, int64_t spare_bytes, const ModelFiles& model,
                 TrialText& text, Calibrator& calibrator, const Progress& progress);

}  // namespace kvlens
