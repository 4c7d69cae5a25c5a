#pragma once

#include "core/measure/errors/head_diagnosis.h"
#include "core/workbench/display/chart.h"
#include "core/workbench/display/focus.h"

namespace kvlens {

/// The queries' energy by channel, against that of the keys and of their error.
Chart query_energy_chart(const Focus& focus, const HeadDiagnosis& found);
Chart noise_share_chart(const Focus& focus, const HeadDiagnosis& found);
/// How much of the attention the heaviest tokens get.
Chart sharpness_chart(const Focus& focus, const HeadDiagnosis& found);

}  // namespace kvlens
