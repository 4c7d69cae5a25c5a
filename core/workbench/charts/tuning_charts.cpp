#include "core/workbench/charts/tuning_charts.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/base/text.h"
#include "core/deploy/engines/served.h"
#include "core/runtime/codec/codec_table.h"
#include "core/runtime/codec/staged_layout.h"

namespace kvlens {
namespace {

/// A codec of the search, with the engine's rounding in each layer that may have it.
struct SearchedCodec {
  Codec codec;
  std::string name;
  std::map<CacheSlot, Placement> placements{};
};

/// For one side, the smallest first. One with rounded queries counts apart from one without.
std::vector<SearchedCodec> searched_codecs(const SearchSpace& space, Side side) {
  std::map<std::pair<Codec, Codec>, SearchedCodec> distinct;
  for (const Placement& placement : space.placements()) {
    if (placement.side != side) continue;
    const Codec& queries = placement.rounding.queries;
    SearchedCodec& own = distinct[{placement.codec, queries}];
    own.codec = placement.codec;
    own.name = label_of(own.codec) + (queries.is_lossy() ? ", rounded queries" : "");
    own.placements.emplace(placement.slot, placement);
  }
  std::vector<SearchedCodec> codecs;
  codecs.reserve(distinct.size());
  for (auto& [key, own] : distinct) codecs.push_back(std::move(own));
  std::ranges::stable_sort(codecs, {}, [&](const SearchedCodec& own) {
    return block_size(own.codec, space.shape().layers.front().dim[side]).bytes_per_token();
  });
  return codecs;
}

Series noise_floor_series(const Tuning& tuning) {
  const Sensitivities& known = tuning.sensitivities;
  Series floor{"Noise floor, " + number_text(known.noise_floor(CacheSlot{0}), 2),
               Colour::reference()};
  for (const auto& [slot, kl] : known.null_trials) {
    const int index = to_int(tuning.space->shape().index_of(slot));
    floor.x.push_back(index);
    floor.y.push_back(kl);
    floor.tooltips.push_back(
        fmt::format("Rounding alone, from layer {} on\nMeasured KL: {}", index, number_text(kl)));
  }
  return floor;
}

}  // namespace

Chart sensitivity_chart(const Tuning& tuning, Side side) {
  const Sensitivities& known = tuning.sensitivities;
  const bool in_kl = known.predicts_kl();
  const BySlot<LayerShape>& layers = tuning.space->shape().layers;
  const std::vector<SearchedCodec> codecs = searched_codecs(*tuning.space, side);
  Chart chart{
      .title = side_title(side, layers.front()) + (in_kl ? ": KL by layer (● measured, ╍ predicted)"
                                                         : ": attention error by layer, measured"),
      .x = layer_axis(),
      .y = {in_kl ? "KL of this layer alone" : "Output NMSE", Axis::Scale::log}};
  if (codecs.empty()) chart.placeholder = "The search leaves these unquantized.";
  double smallest = INFINITY;
  for (size_t i = 0; i < codecs.size(); ++i) {
    const Colour colour = Colour::ramp(static_cast<double>(i) /
                                       static_cast<double>(std::max<size_t>(codecs.size() - 1, 1)));
    Series line{codecs[i].name, colour, in_kl ? Series::Style::dashes : Series::Style::line};
    Series measured{{}, colour, Series::Style::circles};
    for (const CacheSlot slot : layers.indices()) {
      const auto own = codecs[i].placements.find(slot);
      const auto found = known.entries.find(
          own != codecs[i].placements.end() ? own->second : Placement{slot, side, codecs[i].codec});
      const bool is_known = found != known.entries.end();
      line.x.push_back(to_int(layers[slot].index));
      line.y.push_back(is_known ? known.cost(found->first) : NAN);
      if (line.y.back() > 0) smallest = std::min(smallest, line.y.back());
      const std::string place = fmt::format("Layer {}, {}", layers[slot].index, line.name);
      line.tooltips.push_back(fmt::format("{}\n{}: {}", place,
                                          in_kl ? "Predicted KL" : "Attention error",
                                          number_text(line.y.back())));
      if (!is_known || !found->second.kl) continue;
      measured.x.push_back(line.x.back());
      measured.y.push_back(*found->second.kl);
      measured.tooltips.push_back(fmt::format("{}\nMeasured KL: {}\nAttention error: {}", place,
                                              number_text(found->second.kl),
                                              number_text(found->second.attention_error)));
    }
    chart.series.push_back(std::move(line));
    chart.series.push_back(std::move(measured));
  }
  if (!known.null_trials.empty()) {
    chart.series.push_back(noise_floor_series(tuning));
    if (std::isfinite(smallest))
      chart.y.floor = smallest / 2;  // a floor far below lies on the edge
  }
  chart.custom_legend = chart.legend_entries();  // which is long enough without the kinds of layer
  return with_layer_kinds(std::move(chart), LayerStack(tuning.space->shape()));
}

Chart frontier_chart(const Focus& focus, const Tuning& tuning, const Quality* active) {
  using enum Series::Style;
  Chart chart{
      .title = "KL vs. size", .x = {"Bits per value"}, .y = {"KL (nats)", Axis::Scale::log}};
  if (tuning.frontier.empty()) {
    chart.placeholder = "The best plans appear here once each layer's KL has been predicted.";
    return chart;
  }
  chart.series = {{"Best plan of each size, predicted", Colour::reference(), dashes},
                  {"Built-in presets, measured", Colour::warning(), squares},
                  {"Tuned, measured", Colour::error(), diamonds}};
  const auto add = [&](FrontierSeries to, Allocation size, const Engine* engine, double kl,
                       const std::string& name) {
    Series& series = chart.series[to];
    series.x.push_back(size.bits_per_value());
    series.y.push_back(kl);
    series.tooltips.push_back(fmt::format(
        "{}\n{:.2f} bits per value, {} {}\n{} KL: {}", name, series.x.back(), byte_size(size.bytes),
        size.is_engines ? fmt::format("in {}", engine->title) : "as encoded",
        to == kPredicted ? "Predicted" : "Measured", number_text(kl)));
  };
  const auto add_measured = [&](FrontierSeries to, const Quality& quality,
                                const std::string& name) {
    add(to, tuning.size_of(quality.plan), engine_of(quality.plan), quality.kl_mean, name);
  };
  const auto add_of_search = [&](FrontierSeries to, const Quality& quality,
                                 const std::string& name) {
    const ExportOptions& options = tuning.goal.scope.engine_options;
    add_measured(to, quality, name);
    chart.series[to].unserved_points.push_back(
        is_unserved(quality.plan, options.deployment, options));
  };
  const Engine* engine = tuning.space->deployment().target.engine;
  const bool is_engines = engine != nullptr && engine->memory != nullptr;
  if (is_engines) chart.x.label += fmt::format(", as {} allocates", engine->title);
  for (const FrontierPoint& point : tuning.frontier) {
    add(kPredicted, {point.bytes, tuning.values * kUnquantizedBits / 8, is_engines}, engine,
        point.cost, "The best plan of this size");
  }
  for (const MeasuredPlan& built_in : tuning.built_ins) {
    add_of_search(kBuiltIn, *built_in.quality, built_in.preset.name);
    chart.series[kBuiltIn].point_labels.push_back(built_in.preset.name);
  }
  if (tuning.chosen) add_of_search(kChosen, *tuning.chosen->quality, "The tuned plan");
  if (active != nullptr) {
    chart.series.push_back(
        {preset_letter(focus.active) + ", measured", Colour::preset(focus.active), circles});
    add_measured(kActive, *active, "The active preset");
  }
  // Near 16 bits the sum falls through many decades that nobody chooses among.
  chart.y.floor = tuning.frontier.front().cost / 1e4;
  if (tuning.goal.budget.kind == Budget::Kind::bits)
    chart.lines = {{"Budget", Colour::reference(), true, {tuning.goal.budget.limit}}};
  return comparing_presets(std::move(chart), focus);
}

Chart bit_allocation_chart(const Focus& focus, int64_t context,
                           std::span<const LayerIndex> pinned) {
  const Plan& plan = focus.plan;
  Chart chart{
      .title = "The active preset's bits by layer", .x = layer_axis(), .y = {"Bits per value"}};
  chart.subject = active_preset(focus);
  chart.hint = "click a layer to pin it";
  for (const Side side : kSides) {
    Series series{side_title(side, plan.layers.front().shape),
                  Colour::ramp(side == Side::key ? 0.15 : 0.75), Series::Style::line,
                  layer_positions(plan)};
    for (const LayerPlan& layer : plan.layers)
      series.y.push_back(footprint(layer, side, plan.keep, context).bits_per_value());
    chart.series.push_back(std::move(series));
  }
  ShadedRanges pins{"Pinned", Colour::warning()};
  for (const LayerIndex layer : pinned)
    pins.ranges.push_back({to_int(layer) - 0.5, to_int(layer) + 0.5});
  chart.shades.push_back(std::move(pins));
  return with_layer_kinds(std::move(chart), LayerStack(plan));
}

}  // namespace kvlens
