#include "app/cli/reports.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <cmath>

#include "app/cli/console.h"
#include "core/base/text.h"
#include "core/codec/codec_table.h"

namespace kvlens::cli {
namespace {

using nlohmann::ordered_json;
using Table = std::vector<std::vector<std::string>>;

/// Byte counts are whole unless tokens are kept, and scripts expect them so.
ordered_json number(double value) {
  return value == std::floor(value) ? ordered_json(static_cast<int64_t>(value))
                                    : ordered_json(value);
}

std::string size_summary(const Plan& plan, int64_t tokens) {
  const Footprint size = footprint(plan, tokens);
  return fmt::format("{:.2f} bits a value; {} instead of {} at {} tokens ({:.0f}% saved)",
                     size.bits_per_value(), byte_size(size.bytes),
                     byte_size(size.unquantized_bytes()), tokens, 100 * size.saved());
}

std::string error_text(std::optional<double> error) {
  if (!error) return "-";
  return std::isinf(*error) ? "overflow" : *error == 0 ? "0" : fmt::format("{:.2e}", *error);
}

/// JSON has no infinity, so a head that overflows is null.
ordered_json errors_json(const LayerErrors& errors) {
  ordered_json json{{"quantized_tokens", errors.quantized_tokens}};
  for (const Metric metric : kMetrics) json[std::string(name_of(metric))] = errors[metric];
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
    layer.update(errors_json(analysis.errors(i)));
    if (planned.ignored) layer["if_quantized"] = errors_json(analysis.if_quantized[i]);
    layers.push_back(std::move(layer));
  }
  const Footprint size = footprint(analysis.plan, analysis.tokens);
  return {{"preset", analysis.plan.name},
          {"bits_per_value", size.bits_per_value()},
          {"cache_bytes", size.bytes},
          {"warnings", analysis.warnings()},
          {"layers", layers}};
}

void print_analysis(const Analysis& analysis) {
  print_line(
      fmt::format("\n{}: {}", analysis.plan.name, size_summary(analysis.plan, analysis.tokens)));
  Table table{{"layer"}};
  for (const Metric metric : kMetrics) table[0].emplace_back(name_of(metric));
  for (size_t i = 0; i < analysis.plan.layers.size(); ++i) {
    const LayerPlan& layer = analysis.plan.layers[i];
    auto& row = table.emplace_back(
        1, fmt::format("{}{}", layer.shape.index, layer.ignored ? " ignored" : ""));
    for (const Metric metric : kMetrics) {
      const std::string text = error_text(analysis.if_quantized[i].mean(metric));
      row.push_back(layer.ignored ? "(" + text + ")" : text);
    }
  }
  auto& means = table.emplace_back(1, "mean");
  for (const Metric metric : kMetrics) means.push_back(error_text(analysis.mean(metric)));
  print_table(table, 1);
}

}  // namespace

void report_plan(const Plan& plan, const ModelShape& shape, int64_t context, bool json) {
  ordered_json layers = ordered_json::array();
  Table table{{"layer", "quantized", "key", "value", "tokens held", "bytes a token"}};
  for (const LayerPlan& layer : plan.layers) {
    const BySide<Codec> codecs = layer.ignored ? BySide<Codec>() : layer.codecs;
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
    return print_json({{"model", shape.name},
                       {"preset", plan.name},
                       {"context", context},
                       {"layers", layers},
                       {"bytes_per_token", number(bytes_per_token(plan, context))},
                       {"cache_bytes", size.bytes},
                       {"bits_per_value", size.bits_per_value()},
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

void report_benchmark(const Benchmark& benchmark, BenchmarkShape shape, const Backend& backend,
                      bool json) {
  const double copy = benchmark.copy.gigabytes_per_second();
  const std::string data =
      fmt::format("synthetic Gaussian bfloat16 K and V, {} layers x {} heads x {} tokens x {}",
                  shape.layers, shape.kv_heads, shape.tokens, shape.dim);
  ordered_json rows = ordered_json::array();
  Table table{{"op", "preset", "median us", "quartiles us", "GB/s", "of copy"}};
  for (const auto& [op, preset, timing] : benchmark.rows) {
    const double speed = timing.gigabytes_per_second();
    rows.push_back({{"op", op},
                    {"preset", preset},
                    {"batch", 1},
                    {"tokens", shape.tokens},
                    {"microseconds", 1e6 * timing.median},
                    {"quartiles_microseconds", {1e6 * timing.low, 1e6 * timing.high}},
                    {"gb_per_s", speed}});
    table.push_back({op, preset, fmt::format("{:.1f}", 1e6 * timing.median),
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
  print_line(
      fmt::format("Measured on {}, with {}.\nA sweep covers all layers; encode and decode, "
                  "one. A copy moves {:.1f} GB/s, read plus written.\n",
                  backend.device_name(), data, copy));
  print_table(table, 2);
}

}  // namespace kvlens::cli
