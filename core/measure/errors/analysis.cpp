#include "core/measure/errors/analysis.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "core/base/text.h"

namespace kvlens {
namespace {

std::optional<double> mean_of(const std::vector<double>& values) {
  if (values.empty()) return std::nullopt;
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

LayerErrors without_error(const LayerErrors& measured) {
  LayerErrors none;
  for (const Metric metric : kMetrics) none[metric].resize(measured[metric].size());
  none.first_token_share = measured.first_token_share;
  none.logit_bias = none.logit_variance = std::vector<double>(none.first_token_share.size());
  return none;
}

/// Of a head's values. Calibration may mean to clip a little, and a coarse integer always has
/// zeros.
constexpr double kNotableLoss = 0.05;

/// Names the head that loses most, and all layers with one that loses more than `tolerated` says.
template <typename Tolerated>
void warn_of_loss(const Analysis& analysis, std::vector<double> ScaleReport::*shares,
                  std::string_view loss, Tolerated tolerated, std::vector<std::string>& warnings) {
  for (const Side side : kSides) {
    std::vector<LayerIndex> layers;
    double most = 0;
    std::string worst;
    for (const CacheSlot slot : analysis.plan.layers.indices()) {
      const LayerPlan& layer = analysis.plan.layers[slot];
      const ScaleReport& report = analysis.if_quantized[slot].scales[side];
      const auto head = std::ranges::max_element(report.*shares);
      if (layer.ignored || head == (report.*shares).end() || *head <= tolerated(layer.codecs[side]))
        continue;
      layers.push_back(layer.shape.index);
      if (*head <= most) continue;
      most = *head;
      worst =
          fmt::format("head {} of layer {}, with {:.3g}% of its values affected. Its scale is {}",
                      head - (report.*shares).begin(), layer.shape.index, 100 * most,
                      report.use.origin == FitOrigin::assumed  ? "the default of 1"
                      : report.use.origin == FitOrigin::loaded ? "loaded"
                                                               : "calibrated");
    }
    if (!layers.empty())
      warnings.push_back(fmt::format("In {}, {}s are {}. The worst is {}.", layer_list(layers),
                                     name_of(side), loss, worst));
  }
}

}  // namespace

std::string_view name_of(Metric metric) {
  constexpr std::array kNames{"key_nmse",    "value_nmse", "attention_kl",
                              "output_nmse", "key_kl",     "value_kl"};
  return kNames[static_cast<size_t>(metric)];
}

std::string metric_title(Metric metric, const LayerShape& layer) {
  constexpr std::array kTitles{"Key error",    "Value error",  "Attention KL",
                               "Output error", "KL from keys", "KL from values"};
  constexpr std::array kMlaTitles{"Latent error", "RoPE key error",     "Attention KL",
                                  "Output error", "KL from the latent", "KL from the RoPE key"};
  return (layer.mla ? kMlaTitles : kTitles)[static_cast<size_t>(metric)];
}

std::string_view metric_explanation(Metric metric) {
  constexpr std::array kExplanations{
      "Normalized mean squared error (NMSE) of a head's keys",
      "Normalized mean squared error (NMSE) of a head's values",
      "KL divergence from the unquantized attention weights to the quantized ones, in nats, "
      "averaged over queries",
      "Normalized mean squared error (NMSE) of a head's attention output",
      "The part of the KL divergence at the model's output that a head's keys cause, in nats, "
      "estimated from gradients",
      "The part of the KL divergence at the model's output that a head's values cause, in nats, "
      "estimated from gradients"};
  return kExplanations[static_cast<size_t>(metric)];
}

std::optional<double> LayerErrors::mean(Metric metric) const { return mean_of((*this)[metric]); }

std::optional<double> LayerErrors::overall(Metric metric) const {
  const std::optional<double> each = mean(metric);
  return each && is_output_kl(metric) ? *each * static_cast<double>((*this)[metric].size()) : each;
}

std::vector<double> difference(const LayerErrors& first, const LayerErrors& second, Metric metric) {
  std::vector<double> heads;
  std::ranges::transform(first[metric], second[metric], std::back_inserter(heads),
                         [](double a, double b) { return std::isinf(a) ? a : a - b; });
  return heads;
}

std::vector<double> change_in_decibels(const LayerErrors& before, const LayerErrors& after,
                                       Metric metric) {
  std::vector<double> heads;
  std::ranges::transform(before[metric], after[metric], std::back_inserter(heads),
                         [](double from, double to) {
                           const double change = 10 * std::log10(to / from);
                           return std::isfinite(change) ? change : std::nan("");
                         });
  return heads;
}

bool Analysis::has_kl() const {
  return std::ranges::none_of(
      if_quantized, [](const LayerErrors& layer) { return layer[Metric::key_kl].empty(); });
}

double Analysis::predicted_kl() const {
  double sum = 0;
  for (const CacheSlot slot : plan.layers.indices()) {
    for (const Side side : kSides) {
      for (const double head : if_quantized[slot][kl_of(side)])
        sum += plan.layers[slot].ignored ? 0 : head;
    }
  }
  return sum;
}

LayerErrors Analysis::errors(CacheSlot slot) const {
  if (plan.layers[slot].quantized()) return if_quantized[slot];
  LayerErrors none = without_error(if_quantized[slot]);
  std::ranges::transform(if_quantized[slot].by_reader, std::back_inserter(none.by_reader),
                         without_error);
  return none;
}

std::optional<double> Analysis::mean(Metric metric) const {
  std::vector<double> layers;
  for (const CacheSlot slot : plan.layers.indices()) {
    if (const auto mean = errors(slot).mean(metric)) layers.push_back(*mean);
  }
  return mean_of(layers);
}

std::optional<double> Analysis::mean_where_quantized(
    std::vector<double> LayerErrors::*figure) const {
  std::vector<double> heads;
  for (const CacheSlot slot : plan.layers.indices()) {
    if (plan.layers[slot].quantized())
      std::ranges::copy(if_quantized[slot].*figure, std::back_inserter(heads));
  }
  return mean_of(heads);
}

std::vector<std::string> Analysis::warnings() const {
  std::vector<std::string> all;
  for (const CacheSlot slot : plan.layers.indices()) {
    for (const Overflow& overflow : errors(slot).overflows) {
      all.push_back(fmt::format(
          "Overflow in layer {}, head {}, token {}{}: the {} is too large for its codec to "
          "store, so its error is infinite.",
          plan.layers[slot].shape.index, overflow.head, overflow.first_token,
          overflow.count > 1 ? fmt::format(" and {} more", overflow.count - 1) : "",
          name_of(overflow.side)));
    }
  }
  warn_of_loss(
      *this, &ScaleReport::clipped, "clipped",
      [](const Codec& codec) { return codec.needs_fit() ? kNotableLoss : 0; }, all);
  warn_of_loss(
      *this, &ScaleReport::flushed, "flushed to zero",
      [](const Codec& codec) {
        return codec.bits == 8 && codec.code != Code::integer ? kNotableLoss : 1;
      },
      all);
  std::ranges::move(plan_warnings(plan, tokens), std::back_inserter(all));
  return all;
}

std::vector<std::string> Analysis::fit_notes() const {
  std::map<std::string, BySide<std::vector<LayerIndex>>> layers_by_note;
  for (const CacheSlot slot : plan.layers.indices()) {
    for (const Side side : kSides) {
      const double stated = plan.layers[slot].stated_bits[side];
      const std::string note =
          stated > 0
              ? fmt::format("quantized outside KV Lens, at a stated {:g} bits per value", stated)
              : describe(if_quantized[slot].scales[side].use, plan.layers[slot], side);
      if (!note.empty() && !plan.layers[slot].ignored)
        layers_by_note[note][side].push_back(plan.layers[slot].shape.index);
    }
  }
  const std::vector<LayerIndex> all =
      layers_where(plan, [](const LayerPlan& layer) { return layer.quantized(); });
  std::vector<std::string> notes;
  for (const auto& [note, layers] : layers_by_note) {
    const auto add = [&, &words = note](std::string_view sides,
                                        const std::vector<LayerIndex>& some) {
      if (!some.empty())
        notes.push_back(
            fmt::format("{}{}: {}.", sides, some == all ? "" : " of " + layer_list(some), words));
    };
    add(layers.key == layers.value ? "Keys and values" : "Keys", layers.key);
    if (layers.key != layers.value) add("Values", layers.value);
  }
  return notes;
}

std::optional<RateDistortion> rate_distortion(const Analysis& analysis, Side side) {
  Footprint size;
  std::vector<double> errors;
  for (const CacheSlot slot : analysis.plan.layers.indices()) {
    const LayerPlan& layer = analysis.plan.layers[slot];
    if (layer.ignored || !layer.quantizes(side)) continue;
    size += footprint(layer, side, analysis.plan.keep, analysis.tokens);
    errors.push_back(analysis.if_quantized[slot].mean(nmse_of(side)).value_or(0));
  }
  if (errors.empty()) return std::nullopt;
  return RateDistortion{size.bits_per_value(), mean_of(errors).value_or(0)};
}

RateDistortion rate_distortion(const Analysis& analysis) {
  return {footprint(analysis.plan, analysis.tokens).bits_per_value(),
          (analysis.mean(Metric::key_nmse).value_or(0) +
           analysis.mean(Metric::value_nmse).value_or(0)) /
              2};
}

double distortion_bound(double bits_per_value) { return std::pow(4.0, -bits_per_value); }

}  // namespace kvlens
