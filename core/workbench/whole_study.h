#pragma once

#include <exception>

#include "core/workbench/workbench.h"

namespace kvlens {

/// Everything that can be measured of some presets, in one go.
struct StudyRequest {
  std::vector<WrittenPreset> presets;
  DeploymentChoice deployment{};
  std::optional<TuneRequest> tuning{};  ///< its plan joins the presets
  std::optional<NeedleGrid> needles{};
};

struct MeasuredStudy {
  Study study;
  std::vector<std::string> warnings{};
  std::exception_ptr failure{};  ///< of a late step; the study has what was measured before it
};

/// Errors and timings, and with the model's weights also quality. Throws if nothing was measured.
MeasuredStudy measure_study(Workbench& workbench, StudyRequest request,
                            const Tuner::Publish& publish, const Progress& progress);

/// The plans that advice names, the recommended one first, and then today's.
std::vector<Preset> advised_presets(const Advice& advice);
/// A study of those, with the errors on the workbench's capture.
Study advice_study(Workbench& workbench, const Advice& advice, DeploymentChoice choice,
                   const Progress& progress);

}  // namespace kvlens
