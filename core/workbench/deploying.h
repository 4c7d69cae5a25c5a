#pragma once

// From the one deployment to the options of an export and the goal of a search.

#include "core/measure/advice/advice.h"
#include "core/measure/tuning/goal.h"

namespace kvlens {

/// What to export for until one is chosen: llama.cpp for a GGUF, and else vLLM.
const Engine& usual_engine(const ModelShape& shape);

/// `options` with the deployment, as `engine` would serve it. `model` is what a new config names,
/// unless the deployment came from that engine's config.
ExportOptions export_options(ExportOptions options, const Engine& engine,
                             const DeploymentChoice& choice, const Deployment& deployment,
                             const std::string& model);

/// Gives `scope` its engine and its deployment, and counts the budget at the deployment's context.
/// Where each preset has its own engine, a search of ignore lists has that of its base, if that
/// engine can skip layers. A search of KV Lens's own codecs then has the plugin, if that can serve
/// it. Any other has no engine.
Goal goal_for(Scope scope, Budget budget, int trials, const Deployment& deployment,
              const ModelShape& shape);
/// Says why that search is not for the plugin, where it would be by default. Else it is empty.
std::string plugin_fallback_note(const Scope& scope, const Deployment& deployment,
                                 const ModelShape& shape);

/// For the deployment's engine or, where that is left to the presets, the model's usual one.
AdviceQuestion advice_question(AdviceGoal goal, Preset today, const ExportOptions& options,
                               Deployment deployment, const ModelShape& shape);

/// For `QualityRequest`: no window of the text is longer than the sequences that are served.
inline int64_t quality_window(const Deployment& deployment, const ModelShape& shape) {
  return deployment.context == shape.context ? 0 : deployment.context;
}

}  // namespace kvlens
