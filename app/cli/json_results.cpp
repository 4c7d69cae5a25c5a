#include "app/cli/json_results.h"

#include <cmath>

#include "core/deploy/engines/allocation.h"
#include "core/deploy/engines/plan_warnings.h"
#include "core/deploy/engines/rounding.h"
#include "core/runtime/codec/codec_table.h"
#include "core/workbench/display/layer_stack.h"

namespace kvlens::cli {
namespace {

using nlohmann::ordered_json;

/// Byte counts are whole unless tokens are kept, and scripts expect them so.
ordered_json whole_if_exact(double value) {
  return value == std::floor(value) ? ordered_json(static_cast<int64_t>(value))
                                    : ordered_json(value);
}

ordered_json scales_json(const ScaleReport& report) {
  ordered_json json{{"origin", name_of(report.use.origin)},
                    {"judged_from", report.use.judged_from}};
  if (report.clipped.empty()) return json;
  json.update({{"least", report.least_scale},
               {"greatest", report.greatest_scale},
               {"clipped", report.clipped},
               {"flushed", report.flushed}});
  return json;
}

/// JSON has no infinity, so a head that overflows is null.
ordered_json attention_json(const LayerErrors& errors) {
  return {{"attention_kl", errors[Metric::attention_kl]},
          {"output_nmse", errors[Metric::output_nmse]},
          {"logit_bias", errors.logit_bias},
          {"logit_variance", errors.logit_variance},
          {"first_token_share", errors.first_token_share}};
}

ordered_json errors_json(const LayerErrors& errors, const LayerShape& shape) {
  ordered_json json{{"quantized_tokens", errors.quantized_tokens}};
  for (const Side side : kSides) json[std::string(name_of(nmse_of(side)))] = errors[nmse_of(side)];
  json.update(attention_json(errors));
  for (size_t i = 0; i < errors.by_reader.size(); ++i) {
    ordered_json reader{{"index", to_int(i == 0 ? shape.index : shape.readers[i - 1].index)}};
    reader.update(attention_json(errors.by_reader[i]));
    json["by_reader"].push_back(std::move(reader));
  }
  for (const Side side : kSides)
    json[fmt::format("{}_scales", name_of(side))] = scales_json(errors.scales[side]);
  json["overflows"] = ordered_json::array();
  for (const Overflow& overflow : errors.overflows) {
    json["overflows"].push_back({{"side", name_of(overflow.side)},
                                 {"head", overflow.head},
                                 {"token", overflow.first_token},
                                 {"count", overflow.count}});
  }
  return json;
}

/// How the layer starts its entry in a list of those with a cache.
ordered_json cached_layer_json(const LayerPlan& layer) {
  const LayerShape& shape = layer.shape;
  ordered_json json{{"index", to_int(shape.index)}, {"quantized", layer.quantized()}};
  if (shape.mla) json["mla"] = true;
  if (shape.attention.window > 0) json["window"] = shape.attention.window;
  if (shape.attention.is_chunked) json["chunked"] = true;
  if (shape.sparse) {
    json["sparse"] = {{"indexer_dim", shape.sparse->indexer_dim},
                      {"top_k", shape.sparse->top_k},
                      {"compress_ratio", shape.sparse->compress_ratio}};
  }
  for (const CacheReader& reader : shape.readers) json["readers"].push_back(to_int(reader.index));
  return json;
}

/// What the model is, beside its name and its layers with a cache.
ordered_json model_facts_json(const ModelShape& shape) {
  ordered_json others = ordered_json::array();
  for (const StackLayer& layer : LayerStack(shape).layers) {
    if (layer.has_cache()) continue;
    ordered_json entry{{"index", to_int(layer.index)}};
    if (layer.is_reader()) {
      entry.update({{"kind", "shared"}, {"reads", to_int(shape.index_of(layer.slot))}});
    } else if (layer.mixer == Mixer::recurrence) {
      entry.update({{"kind", "recurrent"},
                    {"recurrence", shape.recurrence},
                    {"state_bytes",
                     layer.state_bytes > 0 ? ordered_json(layer.state_bytes) : ordered_json()}});
    } else {
      entry["kind"] = layer.mixer == Mixer::none ? "mlp" : "unknown";
    }
    others.push_back(std::move(entry));
  }
  ordered_json json{{"layer_count", shape.layer_count}, {"uncached_layers", others}};
  json["gguf"] = shape.gguf.empty() ? ordered_json() : ordered_json(shape.gguf);
  if (shape.is_assumed) json["assumed"] = true;
  return json;
}

ordered_json analysis_json(const Analysis& analysis, const Deployment& deployment) {
  ordered_json layers = ordered_json::array();
  for (const CacheSlot slot : analysis.plan.layers.indices()) {
    const LayerPlan& planned = analysis.plan.layers[slot];
    ordered_json layer = cached_layer_json(planned);
    layer.update(errors_json(analysis.errors(slot), planned.shape));
    if (planned.ignored)
      layer["if_quantized"] = errors_json(analysis.if_quantized[slot], planned.shape);
    layers.push_back(std::move(layer));
  }
  const Footprint size = footprint(analysis.plan, analysis.tokens);
  return {{"preset", analysis.plan.name},
          {"target", target_name(analysis.plan)},
          {"bits_per_value", size.bits_per_value()},
          {"cache_bytes", size.bytes},
          {"served_cache_bytes", allocation(analysis.plan, deployment, deployment.context).bytes},
          {"fitted_bytes", fitted_bytes(analysis.plan)},
          {"simulation", rounding_notes(analysis.plan, deployment)},
          {"calibration", analysis.fit_notes()},
          {"warnings", analysis.warnings()},
          {"layers", layers}};
}

}  // namespace

ordered_json figure_json(std::optional<double> figure) {
  return figure ? ordered_json(*figure) : ordered_json();
}

std::string target_name(const Plan& plan) {
  return plan.target.empty() ? std::string(kNoEngine) : plan.target;
}

ordered_json deployment_json(const Deployment& deployment) {
  const auto& [engine, follows_presets] = deployment.target;
  return {{"target", engine != nullptr ? ordered_json(engine->name)
                     : follows_presets ? ordered_json()
                                       : ordered_json(kNoEngine)},
          {"gpu", deployment.gpu.title},
          {"memory_bytes", deployment.gpu.memory_bytes},
          {"tensor_parallel", deployment.gpus},
          {"context", deployment.context},
          {"batch", deployment.batch},
          {"memory_utilization", deployment.utilization}};
}

ordered_json run_json(const RunInfo& run, const ModelShape& shape) {
  return {{"device", device_kind(run.device)},
          {"device_name", run.device_name},
          {"model", shape.name},
          {"dtype", name_of(run.dtype)},
          {"text", run.text_name}};
}

ordered_json plan_json(const Plan& plan, const ModelShape& shape, const Deployment& deployment,
                       std::span<const Diagnostic> diagnostics) {
  const int64_t context = deployment.context;
  ordered_json layers = ordered_json::array();
  for (const LayerPlan& layer : plan.layers) {
    const BySide<Codec> codecs = layer.codecs_in_use();
    layers.push_back(cached_layer_json(layer));
    layers.back().update(
        {{"key", label_of(codecs.key)},
         {"value", label_of(codecs.value)},
         {"tokens_held", held_tokens(layer.shape, context).size()},
         {"bytes_per_token", whole_if_exact(bytes_per_token(layer, plan.keep, context))}});
    for (int head = 0; layer.has_head_overrides() && head < layer.shape.kv_heads; ++head) {
      const BySide<Codec> own = layer.of_head(head).codecs_in_use();
      layers.back()["heads"].push_back(
          {{"key", label_of(own.key)}, {"value", label_of(own.value)}});
    }
  }
  const Allocation size = allocation(plan, deployment, context);
  ordered_json audit = ordered_json::array();
  for (const Diagnostic& diagnostic : diagnostics)
    audit.push_back(
        {{"file", diagnostic.file}, {"line", diagnostic.line}, {"text", diagnostic.text}});
  ordered_json json{{"model", shape.name},
                    {"preset", plan.name},
                    {"target", target_name(plan)},
                    {"context", context},
                    {"deployment", deployment_json(deployment)},
                    {"layers", layers},
                    {"bytes_per_token", whole_if_exact(bytes_per_token(plan, context))},
                    {"cache_bytes", size.bytes},
                    {"encoded_bytes", footprint(plan, context).bytes},
                    {"allocation", allocation_notes(plan, deployment)},
                    {"fitted_bytes", fitted_bytes(plan)},
                    {"bits_per_value", size.bits_per_value()},
                    {"audit", audit},
                    {"warnings", plan_warnings(plan, context, &deployment)}};
  json.update(model_facts_json(shape));
  return json;
}

ordered_json analyses_json(std::span<const Analysis> analyses, const Workbench& workbench,
                           const Deployment& deployment) {
  ordered_json results = ordered_json::array();
  for (const Analysis& analysis : analyses) results.push_back(analysis_json(analysis, deployment));
  const std::shared_ptr<Backend> backend = workbench.compute().backend();
  ordered_json json{
      {"device", device_kind(backend->device())},  {"device_name", backend->device_name()},
      {"model", workbench.shape().name},           {"tokens", workbench.capture().tokens},
      {"deployment", deployment_json(deployment)}, {"results", results}};
  json.update(model_facts_json(workbench.shape()));
  return json;
}

ordered_json calibrations_json(const Preset& preset) {
  ordered_json entries = ordered_json::array();
  for (const SharedCalibration& calibration : preset.calibrations) {
    std::vector<int> layers;
    for (const auto& [index, fit] : calibration->layers) layers.push_back(to_int(index));
    entries.push_back({{"side", name_of(calibration->side)},
                       {"codec", label_of(calibration->codec)},
                       {"origin", name_of(calibration->origin)},
                       {"source", calibration->source},
                       {"layers", layers}});
  }
  return entries;
}

ordered_json benchmark_json(const Benchmark& benchmark, const BenchmarkShape& shape,
                            const Backend& backend) {
  ordered_json rows = ordered_json::array();
  for (const auto& [op, preset, workload, timing, fused] : benchmark.rows) {
    rows.push_back({{"op", op},
                    {"preset", preset},
                    {"batch", workload.batch},
                    {"tokens", workload.tokens},
                    {"microseconds", 1e6 * timing.median},
                    {"quartiles_microseconds", {1e6 * timing.low, 1e6 * timing.high}},
                    {"noisy", timing.is_noisy()},
                    {"gb_per_s", timing.gigabytes_per_second()}});
    if (op == name_of(Operation::attend)) rows.back()["fused"] = fused.value();
  }
  return {{"device", device_kind(backend.device())},
          {"device_name", backend.device_name()},
          {"data", fmt::format("synthetic Gaussian bfloat16 K and V: {} layers, {}", shape.layers(),
                               heads_text(shape.layer))},
          {"copy_gb_per_s", benchmark.copy.gigabytes_per_second()},
          {"rows", rows}};
}

}  // namespace kvlens::cli
