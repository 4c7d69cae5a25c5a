#include <algorithm>

#include "app/cli/commands.h"
#include "app/cli/console.h"
#include "app/cli/json_results.h"
#include "core/deploy/engines/plan_warnings.h"
#include "core/model/weights/model_names.h"
#include "core/workbench/tables/estimate_tables.h"

namespace kvlens::cli {
namespace {

using nlohmann::ordered_json;

ordered_json cost_json(const Cost& cost) {
  return {{"seconds", cost.seconds()},
          {"bound", cost.seconds() > 0 ? ordered_json(name_of(cost.bound())) : ordered_json()},
          {"matrix_ops", cost.work.matrix_total()},
          {"vector_ops", cost.work.vector},
          {"bytes_read", cost.work.bytes_read},
          {"bytes_written", cost.work.bytes_written}};
}

ordered_json pass_json(const std::optional<PassCost>& pass) {
  if (!pass) return {};
  return {{"quantize", cost_json(pass->quantize)},
          {"cache_write", cost_json(pass->cache_write)},
          {"attention", cost_json(pass->attention)}};
}

ordered_json layers_json(const Estimate& estimate) {
  ordered_json layers = ordered_json::array();
  const BySlot<double> seconds = estimate.attention_by_layer();
  const BySlot<Cost> costs = estimate.attention_costs();
  for (const CacheSlot slot : estimate.shard().layers.indices()) {
    const LayerPlan& layer = estimate.shard().layers[slot];
    layers.push_back(
        {{"index", to_int(layer.shape.index)},
         {"quantized", layer.quantized()},
         {"tokens_held", held_tokens(layer.shape, estimate.deployment().context).size()},
         {"attention_seconds", seconds.empty() ? ordered_json() : ordered_json(seconds[slot])},
         {"bound", costs.empty() ? ordered_json() : ordered_json(name_of(costs[slot].bound()))}});
  }
  return layers;
}

ordered_json estimate_json(const Estimate& estimate, const std::vector<std::string>& warnings) {
  const Deployment& deployment = estimate.deployment();
  const Times times = estimate.times(deployment.context);
  const Allocation cache = estimate.total_cache();
  const int64_t own_cache = estimate.cache(deployment.context, deployment.batch).bytes;
  ordered_json fit;
  if (const std::optional<Capacity> capacity = estimate.capacity()) {
    fit = {{"weight_bytes", capacity->weight_bytes},
           {"room_bytes_per_gpu", capacity->room_bytes},
           {"sequences", capacity->sequences},
           {"tokens", capacity->tokens},
           {"longest_context", capacity->longest_context}};
  }
  return {{"preset", estimate.shard().name},
          {"target", target_name(estimate.shard())},
          {"bits_per_value", cache.bits_per_value()},
          {"cache_bytes", cache.bytes},
          {"cache_bytes_per_gpu", own_cache},
          {"state_bytes", cache.state_bytes},
          {"fit", fit},
          {"attention_seconds", figure_json(times.attention)},
          {"decode_step_seconds", figure_json(times.decode_step)},
          {"prefill_tokens_per_second", figure_json(times.prefill_tokens_per_second)},
          {"bound",
           times.decode ? ordered_json(name_of(times.decode->attention.bound())) : ordered_json()},
          {"decode", pass_json(times.decode)},
          {"prefill", pass_json(times.prefill)},
          {"layers", layers_json(estimate)},
          {"allocation", estimate.memory_notes()},
          {"speed", estimate.speed_notes()},
          {"warnings", warnings}};
}

std::string common_target(std::span<const Estimate> estimates) {
  const Plan& first = estimates.front().shard();
  const auto agrees = [&](const Estimate& one) { return one.shard().target == first.target; };
  return std::ranges::all_of(estimates, agrees) ? target_name(first) : "mixed";
}

}  // namespace

void estimate(const Options& options) {
  const std::vector<Imported> imported = options.presets();
  const Workbench::Shared workbench = options.open_shape();
  const ModelShape& shape = workbench->shape();
  const Deployment deployment = options.deployment(imported, shape);
  const std::vector<ResolvedPreset> presets = options.usable(imported, shape, deployment);

  std::vector<Estimate> estimates;
  ordered_json results = ordered_json::array();
  for (const auto& [preset, plan] : presets) {
    const Estimate& estimate =
        estimates.emplace_back(*workbench->run(EstimateRequest{{}, preset, deployment}));
    // A plan with no codec is the baseline, and is meant to quantize nothing.
    std::vector<std::string> warnings = std::ranges::any_of(plan.layers, &LayerPlan::is_lossy)
                                            ? plan_warnings(plan, deployment.context, &deployment)
                                            : plan.warnings;
    print_warnings(plan.name, warnings);
    std::ranges::move(estimate.warnings(), std::back_inserter(warnings));
    results.push_back(estimate_json(estimate, warnings));
  }
  print_warnings(estimates.front().warnings());
  if (!options.json)
    return print_tables(
        estimate_tables(estimates, deployment, provenance_name(shape), labels_of(presets, shape)));
  print_json({{"model", shape.name},
              {"gguf", shape.gguf.empty() ? ordered_json() : ordered_json(shape.gguf)},
              {"target", common_target(estimates)},
              {"gpu", deployment.gpu.title},
              {"tensor_parallel", deployment.gpus},
              {"context", deployment.context},
              {"batch", deployment.batch},
              {"estimated", true},
              {"assumed", shape.is_assumed},
              {"results", results}});
}

}  // namespace kvlens::cli
