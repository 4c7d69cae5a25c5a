#include "core/deploy/engines/served.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "core/deploy/engines/loaded_scales.h"
#include "core/deploy/engines/rounding.h"
#include "core/plan/preset/preset_library.h"

namespace kvlens {
namespace {

/// Null once edits have left the preset none of that engine's codecs.
const Engine* home_engine(const Preset& preset, const Plan& plan) {
  const Engine* engine = find_engine(preset.target);
  if (engine == nullptr) return nullptr;
  if (engine->loads_plans()) {
    const auto is_served = [&](const LayerPlan& layer) {
      return plugin::can_serve(plan, {layer.shape, layer.codecs});
    };
    return std::ranges::any_of(plan.layers, is_served) ? engine : nullptr;
  }
  std::set<BySide<Codec>> own;
  for (const EngineSetting& setting : engine->settings(plan, {})) own.insert(setting.codecs);
  // A dtype is still the engine's where this model changes its scales, or rules it out.
  for (const Preset& builtin : builtin_presets()) {
    if (builtin.target == preset.target) own.insert(builtin.codecs);
  }
  const auto is_foreign = [&](const LayerPlan& layer) { return !own.contains(layer.codecs); };
  return std::ranges::all_of(plan.layers, is_foreign) ? nullptr : engine;
}

GpuProfile gpu_of(const DeploymentChoice& choice) {
  if (!choice.gpu) return choice.vram_bytes ? gpu_with_memory(*choice.vram_bytes) : default_gpu();
  GpuProfile gpu = *choice.gpu;
  if (choice.vram_bytes && gpu.memory_bytes != *choice.vram_bytes) {
    gpu.memory_bytes = *choice.vram_bytes;
    gpu.title +=
        fmt::format(" (taken as {:g} GiB)", static_cast<double>(gpu.memory_bytes) / 0x1p30);
  }
  return gpu;
}

Target target_of(const DeploymentChoice& choice, std::span<const Preset> presets,
                 const ModelShape& shape) {
  if (choice.engine) return {*choice.engine};
  std::set<const Engine*> homes;
  for (const Preset& preset : presets) homes.insert(engine_for(preset, shape, {{nullptr, true}}));
  homes.erase(nullptr);
  if (homes.size() > 1) homes.erase(&kPlugin);  // nobody runs it for an unquantized cache
  if (homes.empty() && !shape.gguf.empty()) homes.insert(&kLlamaCpp);  // what serves a GGUF
  return {homes.size() == 1 ? *homes.begin() : nullptr, true};
}

}  // namespace

Deployment deployment_for(const DeploymentChoice& choice, std::span<const Preset> presets,
                          const ModelShape& shape) {
  const std::optional<ServerSetup>& server = choice.server;
  const ServerSizes sizes = server ? choice.sizes.or_else(server->sizes) : choice.sizes;
  return {.target = target_of(choice, presets, shape),
          .gpu = gpu_of(choice),
          .context = sizes.context.value_or(shape.context),
          .batch = sizes.batch.value_or(1),
          .gpus = sizes.gpus.value_or(1),
          .utilization = sizes.utilization.value_or(kDefaultUtilization),
          .drafts = choice.drafts,
          .weight_bytes = choice.weight_bytes,
          .flags = server ? std::optional(server->flags) : std::nullopt};
}

const Engine* engine_for(const Preset& preset, const ModelShape& shape,
                         const Deployment& deployment) {
  if (!deployment.target.follows_presets) return deployment.target.engine;
  const Plan plan = resolve(preset, shape);
  if (const Engine* home = home_engine(preset, plan)) return home;
  return std::ranges::any_of(plan.layers, &LayerPlan::is_lossy) ? nullptr
                                                                : deployment.target.engine;
}

Plan served_by(Plan plan, const Engine* engine, const Deployment& deployment) {
  plan.target = engine != nullptr ? engine->name : "";
  for (LayerPlan& layer : plan.layers) layer.rounding = rounding_of(plan, layer, deployment);
  return plan;
}

Plan resolve_served(const Preset& preset, const ModelShape& shape, const Deployment& deployment,
                    const std::function<Plan(const Preset&, const ModelShape&)>& resolver) {
  const Engine* engine = engine_for(preset, shape, deployment);
  Plan plan =
      resolver(engine != nullptr ? with_loaded_scales(preset, shape, *engine) : preset, shape);
  if (!preset.target.empty() && preset.target != kNoEngine && find_engine(preset.target) == nullptr)
    plan.warnings.push_back(
        fmt::format("target: '{}' is not an engine that KV Lens knows.", preset.target));
  return served_by(std::move(plan), engine, deployment);
}

}  // namespace kvlens
