#pragma once

// What a preset does, before anything is measured.

#include "core/plan/preset/plan.h"
#include "core/workbench/tables/columns.h"

namespace kvlens {

/// The plan's bits per value, its cache at this length and what that saves, in sentences.
std::string size_summary(const Plan& plan, int64_t tokens);

/// Each layer's codecs and size. `label` replaces the plan's name.
Table plan_table(const Plan& plan, const std::string& model, int64_t context,
                 const std::string& label = {});

/// The calibrations that the preset holds, and where each comes from.
Table calibration_table(const Preset& preset);

}  // namespace kvlens
