#include "core/workbench/charts/latency_charts.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/base/text.h"

namespace kvlens {
namespace {

std::string timing_details(const LayerLatency& layer, Operation operation) {
  const std::optional<Timing>& timing = layer[operation];
  if (!timing) return layer.gap.empty() ? "not timed" : "not timed: " + layer.gap;
  return fmt::format("{} ({} to {}), {} GB/s{}", duration_text(timing->median),
                     duration_text(timing->low), duration_text(timing->high),
                     number_text(timing->gigabytes_per_second(), 4),
                     runs_attention(operation) && !layer.fused ? ", dequantizing first" : "");
}

bool has_any_point(const Series& series) {
  return std::ranges::any_of(series.y, [](double y) { return !std::isnan(y); });
}

}  // namespace

Chart latency_curve_chart(const Focus& focus, const Latency& latency, Operation operation) {
  const bool by_context = latency.request.along == LatencyRequest::Along::context;
  Chart chart{.title = sentence_case(name_of(operation)) + ", one layer",
              .x = {by_context ? "Context length" : "Batch size", Axis::Scale::log2},
              .y = {"Time (µs)", Axis::Scale::log}};
  std::vector<double> x;
  std::vector<std::string> details;  // the hover text at each x
  for (const Workload workload : latency.curve) {
    x.push_back(static_cast<double>(by_context ? workload.tokens : workload.batch));
    details.push_back(workload_text(workload.batch, workload.tokens) + ": median (quartiles)");
  }

  const auto add_measured = [&](const std::string& name, Colour colour, const PlanLatency& plan) {
    Series& series = chart.series.emplace_back(Series{name, colour, Series::Style::line, x});
    for (size_t i = 0; i < x.size(); ++i) {
      const Timing timing = plan.curve[i][operation].value_or(Timing{NAN, NAN, NAN});
      series.y.push_back(1e6 * timing.median);
      series.low.push_back(1e6 * timing.low);
      series.high.push_back(1e6 * timing.high);
      details[i] += fmt::format("\n{}: {}", name, timing_details(plan.curve[i], operation));
    }
  };
  add_measured(kUnquantizedName, Colour::reference(), latency.unquantized);
  for (size_t i = 0; i < latency.plans.size(); ++i)
    add_measured(preset_letter(i), Colour::preset(i), latency.plans[i]);
  if (!has_any_point(chart.series[focus.active + 1])) chart.placeholder = "Not timed.";

  const auto add_estimated = [&](const char* name, Colour colour, const auto& seconds_of) {
    Series series{preset_letter(focus.active) + name, colour, Series::Style::dashes, x};
    for (size_t i = 0; i < x.size(); ++i) {
      const double seconds = seconds_of(latency.plans[focus.active].curve[i]);
      series.y.push_back(1e6 * seconds);
      if (!std::isnan(seconds))
        details[i] += fmt::format("\n{}: about {}", series.name, duration_text(seconds));
    }
    if (has_any_point(series)) chart.series.push_back(std::move(series));
  };
  add_estimated(" at copy speed", Colour::preset(focus.active), [&](const LayerLatency& layer) {
    return layer[operation] ? latency.floor_seconds(layer[operation]->bytes) : NAN;
  });
  if (operation == Operation::attend) {
    add_estimated(", estimated", Colour::text(),
                  [](const LayerLatency& layer) { return layer.estimate.value_or(NAN); });
  }

  for (double& value : x) value = std::log(value);
  chart.hover = [log_x = x, details](double at, double) {
    return details[nearest_index(log_x, std::log(at))];
  };
  return comparing_presets(std::move(chart), focus);
}

Chart latency_share_chart(const Focus& focus, const Latency& latency) {
  const PlanLatency& plan = latency.plans[focus.active];
  const Workload workload = latency.request.workload;
  const std::string title =
      fmt::format("Attention time by layer with {} in KV Lens, measured at {}", focus.label(),
                  workload_text(workload.batch, workload.tokens));
  const std::optional<Timing> total = plan.total(Operation::attend);
  if (!total) return {.title = title, .placeholder = "Not every layer could be timed."};
  Chart chart;
  chart.title = title;
  chart.x = layer_axis();
  chart.y.label = "Share of total (%)";
  chart.series = layer_bars(focus, Series::Style::bars, &LayerPlan::is_coded, [&](CacheSlot slot) {
    return 100 * plan.layers[slot][Operation::attend].value().median / total->median;
  });
  chart.hover = layer_hover(focus.plan, [plan](CacheSlot slot) {
    std::vector<std::string> lines;
    for (const Operation operation : kOperations) {
      const std::optional<Timing> sum = plan.total(operation);
      if (!sum) continue;
      lines.push_back(
          fmt::format("{}: {} of the total; {}", sentence_case(name_of(operation)),
                      percent_text(plan.layers[slot][operation].value().median / sum->median),
                      timing_details(plan.layers[slot], operation)));
    }
    return joined(lines, "\n");
  });
  return with_layer_kinds(std::move(chart), LayerStack(focus.plan));
}

}  // namespace kvlens
