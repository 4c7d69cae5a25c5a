#include "core/workbench/charts/diagnosis_charts.h"

#include <fmt/core.h>

#include <cmath>

#include "core/workbench/charts/presets.h"

namespace kvlens {
namespace {

FigureSubject query_head_subject(const Focus& focus) {
  return {active_preset(focus).presets,
          fmt::format("Layer {}, head {}", focus.layer().shape.index, focus.selection.head)};
}

std::vector<double> in_percent(std::vector<double> shares) {
  for (double& share : shares) share *= 100;
  return shares;
}

}  // namespace

Chart query_energy_chart(const Focus& focus, const HeadDiagnosis& found) {
  using enum Series::Style;
  const std::vector<double> x = counting(found.query_energy.size());
  Chart chart{.title = "Queries and key error by channel",
              .x = {"Channel", Axis::Scale::integer},
              .y = {"Mean square", Axis::Scale::log},
              .series = {{"Queries", Colour::ramp(0.75), line, x, found.query_energy},
                         {focus.title(Side::key), Colour::reference(), line, x, found.key_energy}},
              .subject = query_head_subject(focus)};
  if (found.nmse.key > 0)
    chart.series.push_back(
        {focus.title(Metric::key_nmse), Colour::preset(focus.active), line, x, found.key_error});
  return chart;
}

Chart noise_share_chart(const Focus& focus, const HeadDiagnosis& found) {
  return {.title = "Where the logits' noise comes from",
          .x = {"Channel", Axis::Scale::integer},
          .y = {"Noise (%)"},
          .series = {{"Query energy × key error", Colour::preset(focus.active), Series::Style::bars,
                      counting(found.key_error.size()), in_percent(found.noise_shares())}},
          .placeholder = found.nmse.key > 0 ? "" : "The keys are not quantized.",
          .subject = query_head_subject(focus)};
}

Chart sharpness_chart(const Focus& focus, const HeadDiagnosis& found) {
  std::vector<double> tokens = counting(found.attention.cumulative.size());
  for (double& count : tokens) count = std::exp2(count);
  return {.title = "How sharp the attention is",
          .x = {"Heaviest tokens", Axis::Scale::log2},
          .y = {"Attention (%)"},
          .series = {{"Unquantized", Colour::reference(), Series::Style::area, tokens,
                      in_percent(found.attention.cumulative)}},
          .subject = query_head_subject(focus)};
}

}  // namespace kvlens
