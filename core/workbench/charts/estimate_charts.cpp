#include "core/workbench/charts/estimate_charts.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/base/text.h"
#include "core/workbench/tables/estimate_tables.h"

namespace kvlens {
namespace {

constexpr const char* kNoEstimate = "There is no estimate.";

double in_gibibytes(int64_t bytes) { return static_cast<double>(bytes) / 0x1p30; }

using ValueOf = double (*)(const EstimatePoint&);

/// A plan that has no such value has no line.
Chart context_chart(const Focus& focus, std::string title, const char* y_label, Series::Style style,
                    const EstimateCurves& curves, ValueOf value_of) {
  Chart chart{.title = std::move(title),
              .x = {"Context length", Axis::Scale::log2},
              .y = {y_label, Axis::Scale::log}};
  const std::vector<double> x(curves.contexts.begin(), curves.contexts.end());
  for (size_t i = 0; i < curves.plans.size(); ++i) {
    if (std::isnan(value_of(curves.plans[i].chosen))) continue;
    Series series = i == 0 ? Series{kUnquantizedName, Colour::reference(), style, x}
                           : Series{preset_letter(i - 1), Colour::preset(i - 1), style, x};
    for (const EstimatePoint& point : curves.plans[i].curve) series.y.push_back(value_of(point));
    chart.series.push_back(std::move(series));
  }
  if (chart.series.empty()) chart.placeholder = kNoEstimate;
  return comparing_presets(std::move(chart), focus);
}

/// Whose kernels they are is in the title or, where the lines differ in that, in the legend.
Chart time_chart(const Focus& focus, const char* what, const char* y_label,
                 const EstimateCurves& curves, ValueOf value_of) {
  std::vector<std::string> kernels;
  for (const PlanCurve& plan : curves.plans) {
    if (!std::isnan(value_of(plan.chosen))) kernels.push_back(kernels_title(plan));
  }
  const bool is_one =
      !kernels.empty() && std::ranges::count(kernels, kernels[0]) == std::ssize(kernels);
  Chart chart =
      context_chart(focus, fmt::format("{}{}, estimated", what, is_one ? " in " + kernels[0] : ""),
                    y_label, Series::Style::dashes, curves, value_of);
  for (size_t i = 0; !is_one && i < kernels.size(); ++i)
    chart.series[i].name += " in " + kernels[i];
  if (kernels.empty() && !curves.plans.empty()) chart.placeholder = "Not measured.";
  return chart;
}

/// Whether every plan that has times has those of the whole model.
bool has_whole_passes(const EstimateCurves& curves) {
  return std::ranges::all_of(curves.plans, [](const PlanCurve& plan) {
    return plan.chosen.times.decode_step || !plan.chosen.times.attention;
  });
}

std::string cost_text(const Cost& cost, bool dequantizes) {
  return fmt::format(
      ", limited by {}\n{} matrix operations, {} vector operations, {} of memory traffic",
      limit_text(cost.bound(), dequantizes), number_text(cost.work.matrix_total()),
      number_text(cost.work.vector), byte_size(static_cast<int64_t>(cost.work.bytes())));
}

}  // namespace

Chart cache_size_chart(const Focus& focus, const EstimateCurves& curves) {
  Chart chart = context_chart(focus, "KV cache per GPU", "GiB", Series::Style::line, curves,
                              [](const EstimatePoint& point) { return in_gibibytes(point.bytes); });
  const int64_t room =
      curves.plans.empty() ? 0 : curves.plans.front().capacity.value_or(Capacity()).room_bytes;
  if (room == 0) return chart;
  const std::vector<double> x = chart.series.front().x;
  chart.series.push_back({"Available, estimated", Colour::text(), Series::Style::dashes, x,
                          std::vector(x.size(), in_gibibytes(room))});
  return chart;
}

Chart decode_estimate_chart(const Focus& focus, const EstimateCurves& curves) {
  if (has_whole_passes(curves)) {
    return time_chart(focus, "Decode step", "Time (ms)", curves, [](const EstimatePoint& point) {
      return 1e3 * point.times.decode_step.value_or(NAN);
    });
  }
  return time_chart(focus, "Decode attention", "Time (ms)", curves, [](const EstimatePoint& point) {
    return 1e3 * point.times.attention.value_or(NAN);
  });
}

Chart prefill_estimate_chart(const Focus& focus, const EstimateCurves& curves) {
  const Engine* engine = curves.deployment.target.engine;
  if ((engine != nullptr && !engine->loads_plans()) ||
      std::ranges::any_of(curves.plans, [](const PlanCurve& plan) {
        return plan.chosen.times.prefill_tokens_per_second.has_value();
      })) {
    return time_chart(focus, "Prefill", "Tokens per second", curves,
                      [](const EstimatePoint& point) {
                        return point.times.prefill_tokens_per_second.value_or(NAN);
                      });
  }
  return time_chart(
      focus, "Prefill attention", "Time (ms)", curves, [](const EstimatePoint& point) {
        return point.times.prefill ? 1e3 * point.times.prefill->attention.seconds() : NAN;
      });
}

Chart layer_estimate_chart(const Focus& focus, const EstimateCurves& curves) {
  if (curves.plans.empty())
    return {.title = "Decode attention by layer", .placeholder = kNoEstimate};
  const PlanCurve& plan = curves.plans[focus.active + 1];
  const std::string title = fmt::format(
      "Decode attention by layer with {} in {}, estimated at {}", focus.label(),
      kernels_title(plan), workload_text(curves.deployment.batch, curves.deployment.context));
  if (plan.layers.empty()) return {.title = title, .placeholder = joined(plan.speed_notes, " ")};
  BySlot<std::string> details;
  for (const CacheSlot slot : focus.plan.layers.indices()) {
    details.push_back("About " + duration_text(plan.layers[slot]) +
                      (plan.costs.empty()
                           ? ""
                           : cost_text(plan.costs[slot], focus.plan.layers[slot].is_coded())));
  }
  Chart chart;
  chart.title = title;
  chart.x = layer_axis();
  chart.y.label = "Time (µs)";
  chart.series = layer_bars(focus, Series::Style::hatched_bars, &LayerPlan::quantized,
                            [&](CacheSlot slot) { return 1e6 * plan.layers[slot]; });
  chart.hover = layer_hover(focus.plan, [details](CacheSlot slot) { return details[slot]; });
  return with_layer_kinds(std::move(chart), LayerStack(focus.plan));
}

}  // namespace kvlens
