#include "core/workbench/charts/estimate_charts.h"

#include <fmt/core.h>

#include <cmath>

#include "core/base/text.h"
#include "core/workbench/tables/estimate_tables.h"

namespace kvlens {
namespace {

constexpr const char* kNoEstimate = "There is no estimate.";

double in_gibibytes(int64_t bytes) { return static_cast<double>(bytes) / 0x1p30; }

double attention_milliseconds(const std::optional<PassCost>& pass) {
  return pass ? 1e3 * pass->attention.seconds() : NAN;
}

Chart context_chart(const char* title, const char* y_label, Series::Style style,
                    const EstimateCurves& curves, double (*value_of)(const EstimatePoint&)) {
  Chart chart{.title = title,
              .x = {"Context length", Axis::Scale::log2},
              .y = {y_label, Axis::Scale::log},
              .placeholder = curves.plans.empty() ? kNoEstimate : ""};
  const std::vector<double> x(curves.contexts.begin(), curves.contexts.end());
  for (size_t i = 0; i < curves.plans.size(); ++i) {
    Series series = i == 0 ? Series{kUnquantizedName, Colour::reference(), style, x}
                           : Series{preset_letter(i - 1), Colour::preset(i - 1), style, x};
    for (const EstimatePoint& point : curves.plans[i].curve) series.y.push_back(value_of(point));
    chart.series.push_back(std::move(series));
  }
  return chart;
}

}  // namespace

Chart cache_size_chart(const EstimateCurves& curves) {
  Chart chart = context_chart("KV cache per GPU", "GiB", Series::Style::line, curves,
                              [](const EstimatePoint& point) { return in_gibibytes(point.bytes); });
  const int64_t room =
      curves.plans.empty() ? 0 : curves.plans.front().capacity.value_or(Capacity()).room_bytes;
  if (room == 0) return chart;
  const std::vector<double> x = chart.series.front().x;
  chart.series.push_back({"Available, estimated", Colour::text(), Series::Style::dashes, x,
                          std::vector(x.size(), in_gibibytes(room))});
  return chart;
}

Chart decode_estimate_chart(const EstimateCurves& curves) {
  return context_chart(
      "Decode attention, estimated", "Time (ms)", Series::Style::dashes, curves,
      [](const EstimatePoint& point) { return attention_milliseconds(point.decode); });
}

Chart prefill_estimate_chart(const EstimateCurves& curves) {
  return context_chart(
      "Prefill attention, estimated", "Time (ms)", Series::Style::dashes, curves,
      [](const EstimatePoint& point) { return attention_milliseconds(point.prefill); });
}

Chart layer_estimate_chart(const Focus& focus, const EstimateCurves& curves) {
  const std::string title =
      fmt::format("Decode attention by layer with {}, estimated at {}", focus.label(),
                  workload_text(curves.deployment.batch, curves.deployment.context));
  if (curves.plans.empty() || curves.plans[focus.active + 1].layers.empty())
    return {.title = title, .placeholder = kNoEstimate};
  const BySlot<Cost>& costs = curves.plans[focus.active + 1].layers;
  BySlot<bool> dequantizes;
  dequantizes.reserve(costs.size());
  for (const LayerPlan& layer : focus.plan.layers) dequantizes.push_back(layer.is_coded());
  return {.title = title,
          .x = layer_axis(),
          .y = {"Time (µs)"},
          .series = layer_bars(focus, Series::Style::hatched_bars, &LayerPlan::quantized,
                               [&](CacheSlot slot) { return 1e6 * costs[slot].seconds(); }),
          .hover = layer_hover(focus.plan, [costs, dequantizes](CacheSlot slot) {
            const Cost& cost = costs[slot];
            return fmt::format(
                "About {}, limited by {}\n{} matrix operations, {} vector operations, {} of memory "
                "traffic",
                duration_text(cost.seconds()), limit_text(cost.bound(), dequantizes[slot]),
                number_text(cost.work.matrix_total()), number_text(cost.work.vector),
                byte_size(static_cast<int64_t>(cost.work.bytes())));
          })};
}

}  // namespace kvlens
