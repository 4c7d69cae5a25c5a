#pragma once

// What a preset does, before anything is measured.

#include "core/deploy/deployment/deployment.h"
#include "core/plan/preset/plan.h"
#include "core/workbench/tables/columns.h"

namespace kvlens {

/// The plan's bits per value, one sequence's cache and what that saves, in sentences.
std::string size_summary(const Plan& plan, const Deployment& deployment);

/// Each layer's codecs and size. `label` replaces the plan's name.
Table plan_table(const Plan& plan, const std::string& model, const Deployment& deployment,
                 const std::string& label = {});

/// The calibrations that the preset holds, and where each comes from.
Table calibration_table(const Preset& preset);

/// "q4_0", or "q4_0, but fp8 in heads 0, 2". It is the same if the layer is ignored.
std::string codec_label(const LayerPlan& layer, Side side);

}  // namespace kvlens
