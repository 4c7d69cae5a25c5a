#pragma once

#include "core/workbench/parts/job.h"
#include "core/workbench/study/archive.h"

namespace kvlens {

/// Plans are not saved, but resolved from the job's presets. A calibration's captures are left
/// empty, as they are tensors of the file.
void record_work(const Archive& archive, const Job& job, PartWork& work);

}  // namespace kvlens
