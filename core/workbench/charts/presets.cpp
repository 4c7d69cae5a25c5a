#include "core/workbench/charts/presets.h"

#include "core/deploy/engines/compatibility.h"
#include "core/deploy/engines/served.h"

namespace kvlens {

bool is_unserved(const Plan& plan, const Deployment& deployment, ExportOptions options) {
  const Engine* engine = engine_of(plan);
  if (engine == nullptr) return false;
  options.deployment = deployment;
  options.deployment.target = {engine};
  return !check_compatibility(plan, *engine, options).can_serve();
}

Chart comparing_presets(Chart chart, const Focus& focus) {
  for (size_t preset = 0; preset < focus.labels.size(); ++preset) {
    bool is_shown = false;
    for (Series& series : chart.series) {
      if (series.colour.preset_index() != preset) continue;
      series.unserved = focus.is_unserved(preset);
      is_shown = true;
    }
    if (is_shown) chart.subject.presets.push_back({preset, focus.labels[preset]});
  }
  return chart;
}

FigureSubject active_preset(const Focus& focus) {
  return {{{static_cast<size_t>(focus.active), focus.label()}}};
}

FigureSubject selected_head_subject(const Focus& focus) {
  return {active_preset(focus).presets, focus.place()};
}

}  // namespace kvlens
