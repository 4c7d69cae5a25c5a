#include "core/workbench/deploying.h"

#include <fmt/core.h>

#include "core/deploy/engines/compatibility.h"
#include "core/deploy/engines/registry.h"
#include "core/deploy/engines/served.h"
#include "core/measure/tuning/search_space.h"

namespace kvlens {
namespace {

/// Why the plugin cannot serve some layer of that search; empty if it can serve all.
std::string why_not_plugin(const Scope& scope, const Deployment& deployment,
                           const ModelShape& shape) {
  Preset typical;
  for (const Side side : kSides) typical.codecs[side] = own_codecs()[side].front();
  Plan plan = resolve(scope.base.value_or(typical), shape);
  plan.keep = scope.keep;
  for (const LayerPlan& layer : plan.layers) {
    const auto pin = scope.pins.find(layer.shape.index);
    const LayerPlan searched{layer.shape, pin != scope.pins.end() ? pin->second : layer.codecs};
    if (const std::string why = plugin::why_not_served(plan, searched, deployment); !why.empty())
      return fmt::format("layer {}: {}", layer.shape.index, why);
  }
  return {};
}

bool is_for_plugin_by_default(const Scope& scope, const Deployment& deployment,
                              const ModelShape& shape) {
  return deployment.target.follows_presets &&
         (scope.base ? engine_for(*scope.base, shape, deployment) == &kPlugin
                     : scope.candidates.empty());
}

const Engine* engine_of_search(const Scope& scope, const Deployment& deployment,
                               const ModelShape& shape) {
  if (!deployment.target.follows_presets) return deployment.target.engine;
  if (is_for_plugin_by_default(scope, deployment, shape))
    return why_not_plugin(scope, deployment, shape).empty() ? &kPlugin : nullptr;
  if (!scope.base || scope.keep != Keep() || !scope.base->overrides.empty()) return nullptr;
  const Engine* home = engine_for(*scope.base, shape, deployment);
  if (home == nullptr) return nullptr;
  const EngineSetting setting = check_compatibility(resolve(*scope.base, shape), *home).setting;
  const bool has_it = setting.codecs == scope.base->codecs &&
                      (!setting.needs_fork || scope.engine_options.vllm_fork);
  return has_it && setting.can_skip_layers ? home : nullptr;
}

}  // namespace

const Engine& usual_engine(const ModelShape& shape) {
  return shape.gguf.empty() ? kVllm : kLlamaCpp;
}

ExportOptions export_options(ExportOptions options, const Engine& engine,
                             const DeploymentChoice& choice, const Deployment& deployment,
                             const std::string& model) {
  options.deployment = deployment;
  options.deployment.target = {&engine};
  options.chosen = choice.sizes;
  // Another engine's flags mean nothing to this one, and its model may be in another format.
  const bool is_own_config = choice.server && choice.server->engine == engine.server().name;
  if (!is_own_config) options.deployment.flags.reset();
  options.model = is_own_config && !choice.server->model.empty() ? choice.server->model : model;
  return options;
}

AdviceQuestion advice_question(AdviceGoal goal, Preset today, const ExportOptions& options,
                               Deployment deployment, const ModelShape& shape) {
  const Target target = deployment.target;
  deployment.target = {target.engine == nullptr && target.follows_presets ? &usual_engine(shape)
                                                                          : target.engine};
  return {goal,
          std::move(today),
          {.vllm_fork = options.vllm_fork,
           .convention = options.convention,
           .deployment = std::move(deployment)}};
}

Goal goal_for(Scope scope, Budget budget, int trials, const Deployment& deployment,
              const ModelShape& shape) {
  scope.engine = engine_of_search(scope, deployment, shape);
  // Only what decides a plan's bytes and its rounding, so that the rest does not start a new
  // search.
  scope.engine_options.deployment = {.target = {scope.engine},
                                     .gpu = deployment.gpu,
                                     .context = deployment.context,
                                     .gpus = deployment.gpus,
                                     .flags = deployment.flags};
  return {std::move(scope), budget, deployment.context, trials};
}

std::string plugin_fallback_note(const Scope& scope, const Deployment& deployment,
                                 const ModelShape& shape) {
  if (!is_for_plugin_by_default(scope, deployment, shape)) return {};
  const std::string why = why_not_plugin(scope, deployment, shape);
  if (why.empty()) return {};
  return fmt::format("The search is for the codecs alone, as {} cannot serve {}.", kPlugin.title,
                     why);
}

}  // namespace kvlens
