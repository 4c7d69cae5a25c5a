#include "core/workbench/charts/quality_charts.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/base/portable.h"
#include "core/base/text.h"

namespace kvlens {
namespace {

constexpr size_t kKlBins = 64;

Series binned_kl(size_t preset, std::span<const double> kl) {
  const size_t length = ceil_div(kl.size(), kKlBins);
  Series series{
      preset_letter(preset) + (length > 1 ? fmt::format(", mean of {} tokens", length) : ""),
      Colour::preset(preset)};
  for (size_t first = 0; first < kl.size(); first += length) {
    const auto all = kl.subspan(first, std::min(length, kl.size() - first));
    const size_t middle = first + all.size() / 2;
    std::vector<double> bin;
    std::ranges::copy_if(all, std::back_inserter(bin), [](double one) { return !std::isnan(one); });
    if (bin.empty()) continue;  // none is scored
    series.x.push_back(static_cast<double>(middle));
    series.y.push_back(mean_of(bin));
  }
  return series;
}

std::string needle_answers(const NeedleResult& result, const NeedleScore& score, int cell) {
  const NeedleGrid& grid = result.haystack.grid;
  std::string text =
      fmt::format("{} tokens, at a depth of {}%", grid.lengths[cell / grid.depths.size()],
                  grid.depths[cell % grid.depths.size()]);
  if (!result.is_evidence(cell)) text += "\nNo evidence: the unquantized model fails here too";
  for (int trial = cell * grid.repeats; trial < (cell + 1) * grid.repeats; ++trial) {
    text += fmt::format("\n{} {}: “{}”", score.found[trial] ? "✓" : "✗",
                        result.haystack.trials[trial].number,
                        replace_all(score.answers[trial], "\n", "↵"));
  }
  return text;
}

}  // namespace

Chart kl_by_position_chart(const Focus& focus, std::span<const SharedQuality> qualities) {
  Chart chart{.title = "KL divergence by position",
              .x = {"Token", Axis::Scale::integer},
              .y = {"KL (nats)", Axis::Scale::log, kSmallestKl}};
  if (const Quality* quality = qualities[focus.active].get()) {
    const std::vector<double>& kl = quality->predictions.kl;
    chart.y.floor =
        std::max(std::isfinite(quality->kl_mean) ? quality->kl_mean / 1000 : 0, kSmallestKl);
    chart.series.push_back({preset_letter(focus.active) + ", each token",
                            Colour::preset(focus.active).faded(0.3), Series::Style::dots,
                            counting(kl.size()), kl});
    const std::vector<int64_t>& starts = quality->baseline->window_starts;
    if (starts.size() > 1)
      chart.lines.push_back(
          {quality->baseline->documents.size() > 1 ? "New document" : "New context window",
           Colour::reference(),
           true,
           {starts.begin() + 1, starts.end()}});
    ShadedRanges left_out{"Used for calibration, not scored", Colour::reference()};
    for (const TokenRange range : quality->left_out)
      left_out.ranges.push_back({static_cast<double>(range.begin), static_cast<double>(range.end)});
    if (!quality->left_out.empty()) chart.shades.push_back(std::move(left_out));
  }
  for (size_t i = 0; i < qualities.size(); ++i) {
    if (!qualities[i] || qualities[i]->kl_max == 0) continue;
    chart.series.push_back(binned_kl(i, qualities[i]->predictions.kl));
    chart.y.floor = std::min(chart.y.floor.value_or(0),
                             std::max(std::ranges::min(chart.series.back().y), kSmallestKl));
  }
  if (chart.series.empty()) chart.placeholder = "Nothing has been measured yet.";
  return comparing_presets(std::move(chart), focus);
}

Chart quantized_values_chart(const Focus& focus, const Quality* quality) {
  Chart chart{.title = "Values quantized in each layer", .x = layer_axis(), .y = {"Thousands"}};
  if (quality == nullptr) return {.title = chart.title, .placeholder = "Not counted yet."};
  const BySlot<int64_t>& counts = quality->predictions.log.quantized_values;
  Series bars{fmt::format("{}: {} in total, counted as the model ran", preset_letter(focus.active),
                          count_text(quality->quantized_values)),
              Colour::preset(focus.active), Series::Style::bars, layer_positions(focus.plan)};
  for (const int64_t count : counts) bars.y.push_back(static_cast<double>(count) / 1000);
  chart.series.push_back(std::move(bars));
  chart.subject = active_preset(focus);
  chart.hover = layer_hover(focus.plan, [counts](CacheSlot slot) {
    return count_text(counts[slot]) + " values quantized";
  });
  return with_layer_kinds(std::move(chart), LayerStack(focus.plan));
}

Map needle_map(const NeedleResult& result, size_t score, Labels labels) {
  const NeedleGrid& grid = result.haystack.grid;
  Map map{.title = needle_label(result, score, labels),
          .x_label = "Prompt length (tokens)",
          .y_label = "Needle depth",
          .rows = static_cast<int>(grid.depths.size()),
          .scale = {ColourScale::Kind::linear, 0, 1},
          .shows_scale = false,
          .legend = needle_total(result.scores[score])};
  std::vector<std::string> answers;
  for (int cell = 0; cell < result.cells(); ++cell) {
    const int found = result.found_in(cell, result.scores[score]);
    map.values.push_back(result.is_evidence(cell) ? static_cast<double>(found) / grid.repeats
                                                  : NAN);
    map.cell_labels.push_back(fmt::format("{}/{}", found, grid.repeats));
    answers.push_back(needle_answers(result, result.scores[score], cell));
  }
  map.column_label = [grid](int column) { return std::to_string(grid.lengths[column]); };
  map.row_label = [grid](int row) { return fmt::format("{}%", grid.depths[row]); };
  map.hover = [answers = std::move(answers), rows = map.rows](int column, int row, double) {
    return answers[column * rows + row];
  };
  return map;
}

}  // namespace kvlens
