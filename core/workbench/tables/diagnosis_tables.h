#pragma once

#include "core/measure/errors/head_diagnosis.h"
#include "core/workbench/display/focus.h"
#include "core/workbench/display/table.h"

namespace kvlens {

/// Why the selected head has its output error, a sentence or two at a time.
std::vector<std::string> diagnosis_text(const Focus& focus, const HeadDiagnosis& found);
/// A row for each cure, in their order.
Table cure_table(const Focus& focus, const HeadDiagnosis& found);

}  // namespace kvlens
