#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "app/cli/commands.h"
#include "app/cli/console.h"
#include "core/base/text.h"
#include "core/deploy/cost/estimate.h"
#include "core/deploy/engines/plan_warnings.h"
#include "core/deploy/import/audit.h"
#include "core/model/forward/model_request.h"
#include "core/workbench/study/study_file.h"

namespace kvlens::cli {
namespace {

using nlohmann::ordered_json;

struct Result {
  Estimate estimate;
  PassCost decode;
  PassCost prefill;
  std::vector<std::string> warnings;
};

Deployment deployment_of(const Options& options, GpuProfile gpu, const ModelShape& shape) {
  Deployment deployment{std::move(gpu), options.context.value_or(shape.context),
                        options.batch.value_or(1), options.engine.tensor_parallel};
  deployment.utilization = options.utilization.value_or(deployment.utilization);
  deployment.drafts = options.drafts;
  if (options.weight_gibibytes)
    deployment.weight_bytes = std::llround(*options.weight_gibibytes * 0x1p30);
  return deployment;
}

ordered_json cost_json(const Cost& cost) {
  return {{"seconds", cost.seconds()},
          {"bound", cost.seconds() > 0 ? ordered_json(name_of(cost.bound())) : ordered_json()},
          {"matrix_ops", cost.work.matrix_total()},
          {"vector_ops", cost.work.vector},
          {"bytes_read", cost.work.bytes_read},
          {"bytes_written", cost.work.bytes_written}};
}

ordered_json pass_json(const PassCost& pass) {
  return {{"quantize", cost_json(pass.quantize)},
          {"cache_write", cost_json(pass.cache_write)},
          {"attention", cost_json(pass.attention)}};
}

ordered_json layers_json(const Estimate& estimate, const Deployment& deployment) {
  ordered_json layers = ordered_json::array();
  for (const Cost& attention : estimate.decode_attention_by_layer()) {
    const LayerPlan& layer = estimate.shard().layers[layers.size()];
    layers.push_back({{"index", layer.shape.index},
                      {"quantized", layer.quantized()},
                      {"tokens_held", held_tokens(layer.shape, deployment.context).size()},
                      {"attention_seconds", attention.seconds()},
                      {"bound", name_of(attention.bound())}});
  }
  return layers;
}

ordered_json result_json(const Result& result, const Deployment& deployment) {
  const Estimate& estimate = result.estimate;
  const int64_t state = estimate.state_bytes() * deployment.batch;
  const int64_t cache = estimate.batch_bytes(deployment.context) - state;
  ordered_json fit;
  if (const std::optional<Capacity> capacity = estimate.capacity()) {
    fit = {{"weight_bytes", capacity->weight_bytes},
           {"room_bytes_per_gpu", capacity->room_bytes},
           {"sequences", capacity->sequences},
           {"tokens", capacity->tokens},
           {"longest_context", capacity->longest_context}};
  }
  return {{"preset", estimate.shard().name},
          {"bits_per_value", estimate.cache(deployment.context).bits_per_value()},
          {"cache_bytes", cache * deployment.gpus},
          {"cache_bytes_per_gpu", cache},
          {"state_bytes", state * deployment.gpus},
          {"fit", fit},
          {"attention_seconds", result.decode.attention.seconds()},
          {"bound", name_of(result.decode.attention.bound())},
          {"decode", pass_json(result.decode)},
          {"prefill", pass_json(result.prefill)},
          {"layers", layers_json(estimate, deployment)},
          {"warnings", result.warnings}};
}

void print_memory(std::span<const Result> results, const Deployment& deployment) {
  const Estimate& first = results.front().estimate;
  print_line("\nMemory, from the encoded sizes.");
  if (const std::optional<Capacity> fit = first.capacity()) {
    print_line(fmt::format("Weights of about {} leave {} in {:g}% of each GPU.",
                           byte_size(fit->weight_bytes), byte_size(fit->room_bytes),
                           100 * deployment.utilization));
  }
  if (first.state_bytes() > 0) {
    print_line(fmt::format("Each sequence's cache includes {} of recurrent state on each GPU.",
                           byte_size(first.state_bytes())));
  }
  Table table{{"preset", "bits", "cache a GPU", "sequences that fit", "tokens that fit",
               "longest context"}};
  for (const Result& result : results) {
    const Estimate& estimate = result.estimate;
    const std::optional<Capacity> fit = estimate.capacity();
    auto& row = table.emplace_back(
        std::vector{estimate.shard().name,
                    fmt::format("{:.2f}", estimate.cache(deployment.context).bits_per_value()),
                    byte_size(estimate.batch_bytes(deployment.context))});
    for (const auto count : {&Capacity::sequences, &Capacity::tokens, &Capacity::longest_context})
      row.push_back(fit ? std::to_string(*fit.*count) : "-");
  }
  print_table(table, 1);
}

void print_times(std::span<const Result> results, PassCost Result::*pass, const char* title) {
  print_line(fmt::format("\n{}, estimated over all layers.", title));
  Table table{{"preset", "quantize", "cache write", "attention", "bound by"}};
  for (const Result& result : results) {
    const PassCost& cost = result.*pass;
    table.push_back({result.estimate.shard().name, duration_text(cost.quantize.seconds()),
                     duration_text(cost.cache_write.seconds()),
                     duration_text(cost.attention.seconds()),
                     std::string(name_of(cost.attention.bound()))});
  }
  print_table(table, 1);
}

}  // namespace

void estimate(const Options& options) {
  const std::vector<Imported> presets = options.presets();
  GpuProfile gpu = load_gpu_profile(options.gpu);
  const ModelShape shape = load_model_shape(options.input, console_progress());
  const Deployment deployment = deployment_of(options, std::move(gpu), shape);
  std::vector<Result> results;
  for (const Imported& unbound : presets) {
    const Imported imported = options.for_model(unbound, shape);
    const Plan plan = audited_plan(imported, shape);
    plan.check_fits();
    const Estimate estimate(imported.preset, shape, deployment);
    Result& result = results.emplace_back(Result{estimate, estimate.decode(deployment.context),
                                                 estimate.prefill(deployment.context),
                                                 plan_warnings(plan, deployment.context)});
    if (std::ranges::none_of(plan.layers, &LayerPlan::is_lossy))
      result.warnings = plan.warnings;  // it is the baseline, and meant to quantize nothing
    print_warnings(plan.name, result.warnings);
    std::ranges::move(estimate.warnings(), std::back_inserter(result.warnings));
  }
  print_warnings(results.front().estimate.warnings());

  if (options.json) {
    ordered_json all = ordered_json::array();
    for (const Result& result : results) all.push_back(result_json(result, deployment));
    return print_json({{"model", shape.name},
                       {"gpu", deployment.gpu.title},
                       {"tensor_parallel", deployment.gpus},
                       {"context", deployment.context},
                       {"batch", deployment.batch},
                       {"estimated", true},
                       {"results", all}});
  }
  print_line(fmt::format("{} on {} × {}, with a batch of {} × {} tokens. Nothing here is measured.",
                         shape.name, deployment.gpus, deployment.gpu.title, deployment.batch,
                         deployment.context));
  print_memory(results, deployment);
  print_times(results, &Result::decode, "Decoding one token of each sequence");
  print_times(results, &Result::prefill, "Prefilling one sequence");
}

}  // namespace kvlens::cli
