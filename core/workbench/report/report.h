#pragma once

#include "core/base/output.h"
#include "core/workbench/study/study.h"

namespace kvlens {

FileKind report_kind();

/// One page that needs no other file and runs no script: the presets side by side, with whatever
/// was measured of them, and the active one's YAML for KV Lens and for the study's engine.
std::string html_report(const Study& study);

}  // namespace kvlens
