#include "core/deploy/cost/engine_speed.h"

#include <fmt/core.h>

#include "core/deploy/cost/pass_cost.h"
#include "core/deploy/engines/allocation.h"
#include "core/deploy/engines/registry.h"
#include "core/plan/serving/served_layer.h"

namespace kvlens {
namespace {

LayerSeconds own_kernels(Plan plan, const GpuProfile& gpu) {
  for (LayerPlan& layer : plan.layers) layer = as_served(layer, plan.keep);
  return [served = std::make_shared<const std::pair<Plan, GpuProfile>>(std::move(plan), gpu)](
             CacheSlot slot, int batch, int64_t tokens, int64_t new_tokens) {
    const auto& [own, profile] = *served;
    return cost_of(own.layers[slot], own.keep, {batch, tokens, new_tokens}, profile).seconds();
  };
}

}  // namespace

EngineSpeed engine_speed(const Plan& plan, const Engine& engine, const Deployment& deployment,
                         const std::optional<DenseWeights>& weights) {
  if (engine.speed == nullptr)
    return {.notes = {fmt::format("{}'s speed was not measured.", engine.title)}};
  const std::optional<std::string> setting = allocated_setting(plan, engine, deployment);
  if (!setting)
    return {.notes = {fmt::format("{} cannot serve this plan, so it has no times.",
                                  serving_title(engine))}};
  const EngineFlags flags = flags_in_effect(plan, engine, *setting, deployment);
  const MemoryJob served{plan, *setting, deployment, flags, deployment.context};
  const bool runs_own = engine.loads_plans() && deployment.gpu.has_rates();
  return engine.speed->of(
      {served, weights, runs_own ? own_kernels(plan, deployment.gpu) : LayerSeconds()});
}

const Engine& kernel_owner(const Engine& engine) {
  return engine.speed == nullptr ? engine
                                 : **std::ranges::find(engines(), engine.speed, &Engine::speed);
}

}  // namespace kvlens
