#pragma once

#include "core/workbench/parts/job.h"

namespace kvlens {

/// What a job would have given unsplit.
struct MergedJob {
  Job job;
  RunInfo run;
  std::variant<std::vector<SharedQuality>, NeedleResult, Replies, std::vector<PlanSensitivity>,
               Calibrated>
      result;

  /// With that result and no tensors. Throws `InputError` if it has more presets than a study
  /// holds.
  Study study() const;
};

void check_fits_a_study(const Job& job);

/// It needs neither the model nor a GPU. Throws `InputError`, and names each part that is missing,
/// repeated or of another job.
MergedJob merge_parts(const Paths& paths, const Progress& progress);

}  // namespace kvlens
