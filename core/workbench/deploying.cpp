#include "core/workbench/deploying.h"

#include "core/deploy/engines/compatibility.h"
#include "core/deploy/engines/registry.h"
#include "core/deploy/engines/served.h"

namespace kvlens {
namespace {

const Engine* engine_of_search(const Scope& scope, const Deployment& deployment,
                               const ModelShape& shape) {
  if (!deployment.target.follows_presets) return deployment.target.engine;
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
  const bool is_own_config = choice.server && choice.server->engine == engine.name;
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

}  // namespace kvlens
