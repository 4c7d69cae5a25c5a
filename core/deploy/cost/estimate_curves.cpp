#include "core/deploy/cost/estimate_curves.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/deploy/engines/served.h"

namespace kvlens {
namespace {

void add_note(std::string words, EstimateCurves& curves) {
  if (std::ranges::count(curves.notes, words) == 0) curves.notes.push_back(std::move(words));
}

void add_plan(const Estimate& estimate, EstimateCurves& curves) {
  for (std::string& warning : estimate.warnings()) add_note(std::move(warning), curves);
  curves.plans.push_back(plan_curve(estimate, curves.contexts));
}

}  // namespace

PlanCurve plan_curve(const Estimate& estimate, std::span<const int64_t> contexts) {
  PlanCurve plan{engine_of(estimate.shard()), estimate.capacity(), estimate.memory_notes(),
                 estimate.speed_notes()};
  try {
    plan.layers = estimate.attention_by_layer();
    plan.costs = estimate.attention_costs();
  } catch (const InputError& error) {
    plan.speed_notes = {fmt::format("Its times cannot be estimated: {}.", error.what())};
  }
  const auto point_at = [&](int64_t tokens) {
    return EstimatePoint{estimate.batch_bytes(tokens),
                         plan.layers.empty() ? Times() : estimate.times(tokens),
                         estimate.cache(tokens, estimate.deployment().batch).state_bytes};
  };
  plan.chosen = point_at(estimate.deployment().context);
  for (const int64_t tokens : contexts) plan.curve.push_back(point_at(tokens));
  return plan;
}

EstimateCurves estimate_curves(std::span<const Preset> presets, const ModelShape& shape,
                               const Deployment& deployment) {
  EstimateCurves curves{deployment, usual_contexts(shape)};
  Preset unquantized;
  unquantized.name = "bf16";
  try {
    add_plan({unquantized, shape, deployment}, curves);
    for (const Preset& preset : presets) add_plan({preset, shape, deployment}, curves);
  } catch (const InputError& error) {
    add_note(error.what(), curves);
    curves.plans.clear();
  }
  return curves;
}

std::vector<int64_t> usual_contexts(const ModelShape& shape) {
  std::vector<int64_t> contexts;
  for (int64_t tokens = shape.context > 8192 ? 1024 : 128; tokens < shape.context; tokens *= 2)
    contexts.push_back(tokens);
  contexts.push_back(shape.context);
  return contexts;
}

std::vector<int> usual_gpu_counts(const ModelShape& shape, const Engine* engine,
                                  const EngineFlags& flags) {
  std::vector<int> counts{1, 2, 4, 8, 16, 32};
  std::erase_if(counts, [&](int gpus) { return !can_split(shape, gpus, engine, flags); });
  return counts;
}

int fewest_gpus(const ModelShape& shape, Deployment deployment) {
  if (shape.missing_layers() > 0) return 1;
  const EngineFlags flags = deployment.flags.value_or(EngineFlags());
  for (const int gpus : usual_gpu_counts(shape, deployment.target.engine, flags)) {
    deployment.gpus = gpus;
    const std::optional<Capacity> fit = Estimate({}, shape, deployment).capacity();
    if (!fit || fit->sequences > 0) break;
  }
  return deployment.gpus;
}

}  // namespace kvlens
