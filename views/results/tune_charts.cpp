#include "views/results/tune_charts.h"

#include <cmath>

#include "core/base/text.h"
#include "core/plan/preset/footprint.h"
#include "core/runtime/codec/codec_table.h"
#include "core/runtime/codec/staged_layout.h"
#include "views/theme.h"
#include "views/wording.h"

namespace kvlens {
namespace {

using Style = Series::Style;

/// The search's codecs for one side, the smallest first.
std::vector<Codec> codecs_on(Side side, const SearchSpace& space) {
  std::set<Codec> distinct;
  for (const Placement& placement : space.placements()) {
    if (placement.side == side) distinct.insert(placement.codec);
  }
  std::vector<Codec> codecs(distinct.begin(), distinct.end());
  std::ranges::stable_sort(codecs, {}, [&](const Codec& codec) {
    return block_size(codec, space.shape().layers.front().dim[side]).bytes_per_token();
  });
  return codecs;
}

QString size_text(double bits) { return QString::number(bits, 'f', 2) + " bits a value"; }

}  // namespace

Chart sensitivity_chart(const Tuning& tuning, Side side) {
  const Sensitivities& known = tuning.sensitivities;
  const bool in_kl = known.has_trials();
  const std::vector<LayerShape>& layers = tuning.space->shape().layers;
  const std::vector<Codec> codecs = codecs_on(side, *tuning.space);
  Chart chart{.title = title_of(side, layers.front()) +
                       (in_kl ? ": ● measured KL, ╍ predicted" : ": attention error, measured"),
              .x = {"Layer", Axis::Scale::whole},
              .y = {in_kl ? "KL, alone" : "Output nmse", Axis::Scale::log}};
  if (codecs.empty()) chart.placeholder = "The search leaves these unquantized.";
  double smallest = INFINITY;
  for (size_t i = 0; i < codecs.size(); ++i) {
    const QColor colour = theme::ramp(static_cast<double>(i) /
                                      static_cast<double>(std::max<size_t>(codecs.size() - 1, 1)));
    const QString name = text(label_of(codecs[i]));
    Series line{name, colour, in_kl ? Style::dashes : Style::line};
    Series tried{{}, colour, Style::circles};
    for (size_t layer = 0; layer < layers.size(); ++layer) {
      const auto found = known.entries.find({layer, side, codecs[i]});
      const bool is_known = found != known.entries.end();
      line.x.push_back(layers[layer].index);
      line.y.push_back(is_known ? known.cost(found->first) : qQNaN());
      if (line.y.back() > 0) smallest = std::min(smallest, line.y.back());
      const QString place = QString("Layer %1, %2\n").arg(layers[layer].index).arg(name);
      line.tips << place + (in_kl ? "Predicted KL " : "Attention error ") + number(line.y.back());
      if (!is_known || !found->second.kl) continue;
      tried.x.push_back(line.x.back());
      tried.y.push_back(found->second.kl.value_or(0));
      tried.tips << place + QString("Measured KL %1\nAttention error %2")
                                .arg(number(tried.y.back()), number(found->second.attention_error));
    }
    chart.series.insert(chart.series.end(), {line, tried});
  }
  if (!in_kl) return chart;

  Series floor{"noise floor, " + number(known.noise_floor(0), 2), theme::kReference};
  for (const auto& [layer, kl] : known.null_trials) {
    floor.x.push_back(layers[layer].index);
    floor.y.push_back(kl);
    floor.tips << QString("Null trial from layer %1\nMeasured KL %2")
                      .arg(layers[layer].index)
                      .arg(number(kl));
  }
  chart.series.push_back(std::move(floor));
  if (std::isfinite(smallest)) chart.y.floor = smallest / 2;  // a floor far below lies on the edge
  return chart;
}

Chart frontier_chart(const Tuning& tuning, const Quality* active, int active_index) {
  Chart chart{.title = "Size against KL: click a point to use its plan",
              .x = {"Bits a value"},
              .y = {"KL", Axis::Scale::log}};
  if (tuning.frontier.empty())
    return {.title = "Size against KL",
            .placeholder = "The frontier appears once each layer has had a trial."};
  chart.series = {
      {"Best plans, predicted", theme::kReference, Style::dashes},
      {"Built-in", theme::kWarning, Style::squares},
      {"Tuned", theme::kFault, Style::diamonds},
      {letter_of(active_index) + ", measured", theme::series(active_index), Style::circles}};
  const auto add = [&](FrontierSeries to, int64_t bytes, double kl, const QString& name,
                       const char* how) {
    Series& series = chart.series[to];
    series.x.push_back(tuning.bits_per_value(bytes));
    series.y.push_back(kl);
    series.tips << QString("%1\n%2, %3\n%4 KL %5")
                       .arg(name, size_text(series.x.back()), text(byte_size(bytes)), how,
                            number(kl));
  };
  const auto add_measured = [&](FrontierSeries to, const Quality& quality, const QString& name) {
    add(to, footprint(quality.plan, tuning.goal.context).bytes, quality.kl_mean, name, "Measured");
  };
  for (const FrontierPoint& point : tuning.frontier)
    add(kPredicted, point.bytes, point.cost, "The best plan of this size", "Predicted");
  for (const Checked& built_in : tuning.built_ins) {
    add_measured(kBuiltIn, *built_in.quality, text(built_in.preset.name));
    chart.series[kBuiltIn].captions << text(built_in.preset.name);
  }
  if (tuning.chosen) add_measured(kChosen, *tuning.chosen->quality, "The tuned plan");
  if (active != nullptr) add_measured(kActive, *active, "The active preset");
  // Near 16 bits the sum falls through many decades that nobody chooses among.
  chart.y.floor = tuning.frontier.front().cost / 1e4;
  if (tuning.goal.budget.kind == Budget::Kind::bits)
    chart.rules = {{"Budget", theme::kReference, true, {tuning.goal.budget.limit}}};
  return chart;
}

Chart allocation_chart(const Plan& plan, int64_t context, std::span<const int> pinned) {
  Chart chart{.title = "The active preset's bits",
              .x = {"Layer", Axis::Scale::whole},
              .y = {"Bits a value"}};
  for (const Side side : kSides) {
    Series series{title_of(side, plan.layers.front().shape),
                  theme::ramp(side == Side::key ? 0.15 : 0.75)};
    for (const LayerPlan& layer : plan.layers) {
      series.x.push_back(layer.shape.index);
      series.y.push_back(footprint(layer, side, plan.keep, context).bits_per_value());
    }
    chart.series.push_back(std::move(series));
  }
  Shade pins{"Pinned (click a layer)", theme::kWarning};
  for (const int layer : pinned) pins.spans.emplace_back(layer - 0.5, layer + 0.5);
  chart.shades.push_back(std::move(pins));
  return chart;
}

}  // namespace kvlens
