#include "app/cli/reports.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <cmath>

#include "app/cli/console.h"
#include "core/base/text.h"
#include "core/runtime/codec/codec_table.h"

namespace kvlens::cli {
namespace {

using nlohmann::ordered_json;

/// Byte counts are whole unless tokens are kept, and scripts expect them so.
ordered_json number(double value) {
  return value == std::floor(value) ? ordered_json(static_cast<int64_t>(value))
                                    : ordered_json(value);
}

std::string size_summary(const Plan& plan, int64_t tokens) {
  const Footprint size = footprint(plan, tokens);
  const int64_t fitted = fitted_bytes(plan);
  return fmt::format(
      "{:.2f} bits a value; {} instead of {} at {} tokens ({:.0f}% saved){}", size.bits_per_value(),
      byte_size(size.bytes), byte_size(size.unquantized_bytes()), tokens, 100 * size.saved(),
      fitted > 0 ? fmt::format(", and {} of fitted numbers for all sequences", byte_size(fitted))
                 : "");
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
ordered_json errors_json(const LayerErrors& errors) {
  ordered_json json{{"quantized_tokens", errors.quantized_tokens}};
  for (const Metric metric : kMetrics) json[std::string(name_of(metric))] = errors[metric];
  json.update({{"logit_bias", errors.logit_bias},
               {"logit_variance", errors.logit_variance},
               {"first_token_share", errors.first_token_share}});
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

ordered_json analysis_json(const Analysis& analysis) {
  ordered_json layers = ordered_json::array();
  for (size_t i = 0; i < analysis.plan.layers.size(); ++i) {
    const LayerPlan& planned = analysis.plan.layers[i];
    ordered_json layer{{"index", planned.shape.index}, {"quantized", planned.quantized()}};
    if (planned.shape.mla) layer["mla"] = true;
    layer.update(errors_json(analysis.errors(i)));
    if (planned.ignored) layer["if_quantized"] = errors_json(analysis.if_quantized[i]);
    layers.push_back(std::move(layer));
  }
  const Footprint size = footprint(analysis.plan, analysis.tokens);
  return {{"preset", analysis.plan.name},
          {"bits_per_value", size.bits_per_value()},
          {"cache_bytes", size.bytes},
          {"fitted_bytes", fitted_bytes(analysis.plan)},
          {"calibration", analysis.fit_notes()},
          {"warnings", analysis.warnings()},
          {"layers", layers}};
}

/// The largest share among a layer's heads, of either side; nothing without a fixed scale.
std::string loss_text(const LayerErrors& errors, std::vector<double> ScaleReport::*shares) {
  double most = -1;
  for (const Side side : kSides) {
    for (const double share : errors.scales[side].*shares) most = std::max(most, share);
  }
  return most < 0 ? "-" : fmt::format("{:.3g}%", 100 * most);
}

void print_analysis(const Analysis& analysis) {
  print_line(
      fmt::format("\n{}: {}", analysis.plan.name, size_summary(analysis.plan, analysis.tokens)));
  for (const std::string& note : analysis.fit_notes()) print_line(note);
  const bool has_losses = std::ranges::any_of(analysis.plan.layers, [](const LayerPlan& layer) {
    return layer.codecs.key.has_fixed_scale() || layer.codecs.value.has_fixed_scale();
  });
  Table table{{"layer"}};
  for (const Metric metric : kMetrics) table[0].emplace_back(name_of(metric));
  if (analysis.plan.layers.front().shape.mla)
    std::ranges::copy(std::array{"latent_nmse", "rope_key_nmse"}, table[0].begin() + 1);
  if (has_losses) table[0].insert(table[0].end(), {"most clipped", "most flushed"});
  for (size_t i = 0; i < analysis.plan.layers.size(); ++i) {
    const LayerPlan& layer = analysis.plan.layers[i];
    auto& row = table.emplace_back(
        1, fmt::format("{}{}", layer.shape.index, layer.ignored ? " ignored" : ""));
    for (const Metric metric : kMetrics) {
      const std::string text = error_text(analysis.if_quantized[i].mean(metric));
      row.push_back(layer.ignored ? "(" + text + ")" : text);
    }
    if (!has_losses) continue;
    for (const auto shares : {&ScaleReport::clipped, &ScaleReport::flushed})
      row.push_back(loss_text(analysis.if_quantized[i], shares));
  }
  auto& means = table.emplace_back(1, "mean");
  for (const Metric metric : kMetrics) means.push_back(error_text(analysis.mean(metric)));
  means.resize(table[0].size());
  print_table(table, 1);
  if (const auto share = analysis.mean_where_quantized(&LayerErrors::first_token_share)) {
    print_line(fmt::format(
        "In the quantized layers: logit bias {:+.2e}, logit variance {}; the first token takes "
        "{:.0f}% of the attention.",
        analysis.mean_where_quantized(&LayerErrors::logit_bias).value_or(0),
        error_text(analysis.mean_where_quantized(&LayerErrors::logit_variance)), 100 * *share));
  }
}

}  // namespace

std::string error_text(std::optional<double> error) {
  if (!error) return "-";
  return std::isinf(*error) ? "overflow" : *error == 0 ? "0" : fmt::format("{:.2e}", *error);
}

std::string interval_text(Interval interval) {
  return interval.high == 0 || std::isinf(interval.high)
             ? "-"
             : fmt::format("{} to {}", error_text(interval.low), error_text(interval.high));
}

void report_plan(const Plan& plan, const ModelShape& shape, int64_t context,
                 std::span<const Finding> findings, bool json) {
  ordered_json layers = ordered_json::array();
  Table table{{"layer", "quantized", "key", "value", "tokens held", "bytes a token"}};
  if (plan.layers.front().shape.mla)
    std::ranges::copy(std::array{"latent", "RoPE key"}, table[0].begin() + 2);
  for (const LayerPlan& layer : plan.layers) {
    const BySide<Codec> codecs = layer.codecs_in_use();
    const double bytes = bytes_per_token(layer, plan.keep, context);
    const int64_t held = held_tokens(layer.shape, context).size();
    layers.push_back({{"index", layer.shape.index},
                      {"quantized", layer.quantized()},
                      {"key", label_of(codecs.key)},
                      {"value", label_of(codecs.value)},
                      {"tokens_held", held},
                      {"bytes_per_token", number(bytes)}});
    table.push_back({std::to_string(layer.shape.index), layer.quantized() ? "yes" : "no",
                     label_of(codecs.key), label_of(codecs.value), std::to_string(held),
                     fmt::format("{:.6g}", bytes)});
  }
  if (json) {
    const Footprint size = footprint(plan, context);
    ordered_json audit = ordered_json::array();
    for (const Finding& finding : findings)
      audit.push_back({{"file", finding.file}, {"line", finding.line}, {"text", finding.text}});
    return print_json({{"model", shape.name},
                       {"preset", plan.name},
                       {"context", context},
                       {"layers", layers},
                       {"bytes_per_token", number(bytes_per_token(plan, context))},
                       {"cache_bytes", size.bytes},
                       {"fitted_bytes", fitted_bytes(plan)},
                       {"bits_per_value", size.bits_per_value()},
                       {"audit", audit},
                       {"warnings", plan_warnings(plan, context)}});
  }
  print_table(table, 4);
  print_line(fmt::format("\n{} on {}, computed from the encoded sizes:\n{}", plan.name, shape.name,
                         size_summary(plan, context)));
}

void report_analyses(std::span<const Analysis> analyses, const Capture& capture,
                     const Backend& backend, bool json) {
  if (json) {
    ordered_json results = ordered_json::array();
    for (const Analysis& analysis : analyses) results.push_back(analysis_json(analysis));
    return print_json({{"device", device_kind(backend.device())},
                       {"device_name", backend.device_name()},
                       {"model", capture.shape.name},
                       {"tokens", capture.tokens},
                       {"results", results}});
  }
  print_line(
      fmt::format("{}, {} tokens, measured on {}.\nMeans over heads; in brackets, what an ignored "
                  "layer would cost.",
                  capture.shape.name, capture.tokens, backend.device_name()));
  for (const Analysis& analysis : analyses) print_analysis(analysis);
}

void report_calibration(const Preset& preset, const std::string& output,
                        std::span<const std::string> warnings, bool json) {
  ordered_json entries = ordered_json::array();
  for (const SharedCalibration& calibration : preset.calibrations) {
    std::vector<int> layers;
    for (const auto& [index, fit] : calibration->layers) layers.push_back(index);
    entries.push_back({{"side", name_of(calibration->side)},
                       {"codec", label_of(calibration->codec)},
                       {"origin", name_of(calibration->origin)},
                       {"source", calibration->source},
                       {"layers", layers}});
    if (json) continue;
    print_line(
        fmt::format("{}s of {}, as {}: {} {} {}", name_of(calibration->side), layer_list(layers),
                    label_of(calibration->codec), name_of(calibration->origin),
                    calibration->origin == FitOrigin::loaded ? "from" : "on", calibration->source));
  }
  if (!json) return print_line("Wrote " + output);
  print_json({{"output", output}, {"calibration", entries}, {"warnings", warnings}});
}

void report_benchmark(const Benchmark& benchmark, const BenchmarkShape& shape,
                      const Backend& backend, bool json) {
  const double copy = benchmark.copy.gigabytes_per_second();
  const std::string data = fmt::format("synthetic Gaussian bfloat16 K and V: {} layers, {}",
                                       shape.layers, heads_text(shape.layer));
  ordered_json rows = ordered_json::array();
  Table table{{"op", "preset", "batch", "tokens", "median us", "quartiles us", "GB/s", "of copy"}};
  for (const auto& [op, preset, workload, timing, fused] : benchmark.rows) {
    const double speed = timing.gigabytes_per_second();
    rows.push_back({{"op", op},
                    {"preset", preset},
                    {"batch", workload.batch},
                    {"tokens", workload.tokens},
                    {"microseconds", 1e6 * timing.median},
                    {"quartiles_microseconds", {1e6 * timing.low, 1e6 * timing.high}},
                    {"gb_per_s", speed}});
    if (fused) rows.back()["fused"] = *fused;
    table.push_back({std::string(fused.value_or(true) ? op : "decode+attend"), preset,
                     std::to_string(workload.batch), std::to_string(workload.tokens),
                     fmt::format("{:.1f}", 1e6 * timing.median),
                     fmt::format("{:.1f}-{:.1f}", 1e6 * timing.low, 1e6 * timing.high),
                     fmt::format("{:.1f}", speed), fmt::format("{:.0f}%", 100 * speed / copy)});
  }
  if (json) {
    return print_json({{"device", device_kind(backend.device())},
                       {"device_name", backend.device_name()},
                       {"data", data},
                       {"copy_gb_per_s", copy},
                       {"rows", rows}});
  }
  print_line(fmt::format(
      "Measured on {}, with {}.\nThese are KV Lens's own kernels, not an engine's. A "
      "sweep covers all layers; the others, one.\nA copy moves {:.1f} GB/s, read plus written.\n",
      backend.device_name(), data, copy));
  print_table(table, 2);
}

}  // namespace kvlens::cli
