#pragma once

// Tells a chart or a map which presets it shows, and which of them their engine cannot serve.

#include "core/workbench/display/chart.h"
#include "core/workbench/display/focus.h"

namespace kvlens {

struct Deployment;
struct ExportOptions;

/// Whether the plan is for an engine that would refuse it. One for the codecs alone never is.
bool is_unserved(const Plan& plan, const Deployment& deployment, ExportOptions options);

/// For a chart that compares presets. A series in a preset's colour stands for that preset: it gets
/// the preset's `unserved` flag, and the chart's subject gets its name.
Chart comparing_presets(Chart chart, const Focus& focus);

/// The subject of a figure about the active preset alone.
FigureSubject active_preset(const Focus& focus);
/// The same, for one about the selected head.
FigureSubject selected_head_subject(const Focus& focus);

}  // namespace kvlens
