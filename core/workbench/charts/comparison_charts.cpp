#include "core/workbench/charts/comparison_charts.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/base/portable.h"

namespace kvlens {
namespace {

/// Smaller weights cannot matter, and would stretch the axis over dozens of decades.
constexpr double kSmallestWeight = 1e-6;
constexpr size_t kMostWeightsShown = 384;
constexpr const char* kOneReader = ", one reader";

}  // namespace

std::vector<Map> comparison_maps(const Focus& focus, std::span<const Analysis> analyses) {
  const Metric metric = focus.selection.metric;
  std::vector<Map> maps;
  for (size_t i = 0; i < analyses.size(); ++i) {
    Map& map = maps.emplace_back(layer_head_map(
        focus.labels[i], analyses[i].plan, focus.selection, [&](const StackLayer& layer) {
          const LayerErrors of_cache = analyses[i].errors(layer.slot);
          return layer.errors_in(of_cache)[metric];
        }));
    map.shows_ribbon_legend = false;  // the chart by layer has it
    map.legend = focus.title(metric) + (is_output_kl(metric) ? ", estimated." : ", measured.");
    if (!std::ranges::all_of(analyses[i].plan.layers, &LayerPlan::quantized))
      map.legend += " Grey layers are unquantized.";
    if (focus.is_unserved(i)) map.legend += fmt::format(" {}", kUnservedNote);
    if (map.values.empty()) map.placeholder = "This error was not measured.";
  }
  share_scale(maps, ColourScale::Kind::log);
  return maps;
}

Map difference_map(const Focus& focus, std::span<const Analysis> analyses, int first, int second) {
  if (analyses.size() < 2)
    return {.title = "Difference", .placeholder = "Add a second preset on the left to compare."};
  const Metric metric = focus.selection.metric;
  Plan both = analyses[first].plan;  // a layer is hatched only if both presets ignore it
  for (const CacheSlot slot : both.layers.indices())
    both.layers[slot].ignored &= analyses[second].plan.layers[slot].ignored;
  const std::string first_letter = preset_letter(first);
  const std::string second_letter = preset_letter(second);
  Map map = layer_head_map(
      fmt::format("{}, {} minus {}", focus.title(metric), first_letter, second_letter), both,
      focus.selection, [&](const StackLayer& layer) {
        return difference(layer.errors_in(analyses[first].errors(layer.slot)),
                          layer.errors_in(analyses[second].errors(layer.slot)), metric);
      });
  map.shows_ribbon_legend = false;
  map.legend = fmt::format("Red: {} is worse. Blue: {} is worse.", first_letter, second_letter);
  for (const size_t preset : {first, second}) {
    map.subject.presets.push_back({preset, focus.labels[preset]});
    if (focus.is_unserved(preset))
      map.legend += fmt::format(" The engine cannot serve {}.", preset_letter(preset));
    if (first == second) break;
  }
  return scaled(std::move(map), ColourScale::Kind::diverging);
}

Chart layer_error_chart(const Focus& focus, std::span<const Analysis> analyses) {
  const Metric metric = focus.selection.metric;
  Chart chart{.title = focus.title(metric) + " by layer",
              .x = layer_axis(),
              .y = {is_output_kl(metric) ? "Sum over heads" : "Mean over heads", Axis::Scale::log}};
  const LayerStack stack(focus.plan);
  for (size_t i = 0; i < analyses.size(); ++i) {
    Series caches{preset_letter(i), Colour::preset(i), Series::Style::line};
    Series readers{{}, Colour::preset(i), Series::Style::dots};
    for (const StackLayer& layer : stack.layers) {
      const std::optional<double> figure =
          layer.errors_in(analyses[i].if_quantized[layer.slot]).overall(metric);
      if (!layer.has_cache() && !figure) continue;
      Series& series = layer.has_cache() ? caches : readers;
      series.x.push_back(to_int(layer.index));
      series.y.push_back(analyses[i].plan.layers[layer.slot].quantized() ? figure.value_or(NAN)
                                                                         : NAN);
      if (layer.has_cache()) continue;
      readers.tooltips.push_back(fmt::format("Layer {}: {}\n{}, for its own queries: {}",
                                             layer.index, layer.title, caches.name,
                                             number_text(series.y.back(), 6)));
    }
    readers.name = caches.name + kOneReader;
    chart.series.push_back(std::move(caches));
    if (!readers.x.empty()) chart.series.push_back(std::move(readers));
  }
  chart = with_layer_kinds(comparing_presets(std::move(chart), focus), stack);
  if (chart.series.size() == analyses.size()) return chart;
  chart.custom_legend = chart.legend_entries();
  std::erase_if(chart.custom_legend,
                [](const LegendEntry& entry) { return entry.name.ends_with(kOneReader); });
  chart.custom_legend.push_back({"•", Colour::text(), "One reader alone"});
  return chart;
}

Chart rate_distortion_chart(const Focus& focus, std::span<const Analysis> analyses) {
  using enum Series::Style;
  Chart chart{.title = "Error vs. bits per value",
              .x = {"Bits per value, including scales"},
              .y = {"NMSE", Axis::Scale::log},
              .custom_legend = {{"●", Colour::text(), "Keys"},
                                {"■", Colour::text(), "Values"},
                                {"◆", Colour::text(), "Whole cache"},
                                {"╍", Colour::reference(), "Lower bound, 4⁻ᵇ"}}};
  for (size_t i = 0; i < analyses.size(); ++i) {
    const auto add = [&](const char* part, Series::Style style, std::optional<RateDistortion> at) {
      if (!at || at->nmse == 0) return;
      chart.series.push_back({focus.labels[i] + ", " + part,
                              Colour::preset(i),
                              style,
                              {at->bits_per_value},
                              {at->nmse}});
      if (style == diamonds) chart.series.back().point_labels = {preset_letter(i)};
    };
    add("whole cache", diamonds, rate_distortion(analyses[i]));
    add("values of quantized layers", squares, rate_distortion(analyses[i], Side::value));
    add("keys of quantized layers", circles, rate_distortion(analyses[i], Side::key));
  }
  if (chart.series.empty()) return {.title = chart.title, .placeholder = "Nothing was quantized."};

  chart.hover = [points = chart.series](double bits, double nmse) {
    // One bit is worth a factor of 4 in error.
    const Series& nearest = *std::ranges::min_element(points, {}, [&](const Series& point) {
      return std::hypot(point.x[0] - bits, std::log(point.y[0] / nmse) / std::log(4));
    });
    return fmt::format("{}\n{} bits per value, NMSE {}\nLower bound for random vectors: {}",
                       nearest.name, number_text(nearest.x[0], 4), number_text(nearest.y[0], 6),
                       number_text(distortion_bound(nearest.x[0])));
  };
  const auto [fewest, most] =
      std::ranges::minmax(chart.series, {}, [](const Series& point) { return point.x[0]; });
  const std::vector<double> ends{fewest.x[0] - 0.5, most.x[0] + 0.5};
  chart.series.insert(chart.series.begin(),
                      {"Lower bound for random vectors",
                       Colour::reference(),
                       dashes,
                       ends,
                       {distortion_bound(ends[0]), distortion_bound(ends[1])}});
  return comparing_presets(std::move(chart), focus);
}

Chart attention_weight_chart(const Focus& focus, const std::optional<AttentionWeights>& weights) {
  Chart chart{.title = fmt::format("Attention weights of layer {}, head {}",
                                   focus.attending_layer(), focus.selection.head),
              .x = {"Token", Axis::Scale::integer},
              .y = {"Weight", Axis::Scale::log, kSmallestWeight}};
  if (const LayerIndex owner = focus.layer().shape.index; owner != focus.attending_layer())
    chart.title += fmt::format(", over layer {}'s cache", owner);
  if (!weights) {
    chart.placeholder = "This needs the layer's queries and keys, which were not saved.";
    return chart;
  }
  const std::vector<size_t> shown = weights->heaviest(kMostWeightsShown);
  const auto add = [&](Series series, const std::vector<double>& values) {
    for (const size_t offset : shown) {
      series.x.push_back(static_cast<double>(weights->tokens.begin + offset));
      series.y.push_back(values[offset]);
    }
    chart.series.push_back(std::move(series));
  };
  add({"Unquantized", Colour::reference(), Series::Style::area}, weights->exact);
  for (size_t i = 0; i < weights->by_plan.size(); ++i)
    add({preset_letter(i), Colour::preset(i), Series::Style::dots}, weights->by_plan[i]);
  chart = comparing_presets(std::move(chart), focus);
  if (shown.size() < weights->exact.size()) {
    chart.custom_legend = chart.legend_entries();
    chart.custom_legend.push_back(
        {"", Colour::text(),
         fmt::format("Each point is the largest weight of {} tokens.",
                     ceil_div(weights->exact.size(), kMostWeightsShown))});
  }
  return chart;
}

}  // namespace kvlens
