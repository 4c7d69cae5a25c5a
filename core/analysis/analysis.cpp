#include "core/analysis/analysis.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/base/text.h"
#include "core/engines/vllm.h"

namespace kvlens {
namespace {

std::optional<double> mean_of(const std::vector<double>& values) {
  if (values.empty()) return std::nullopt;
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

bool rotates_in_blocks(const LayerPlan& layer) {
  return layer.quantized() && std::ranges::any_of(kSides, [&](Side side) {
           const int dim = layer.shape.dim[side];
           return layer.codecs[side].rotation != Rotation::none &&
                  rotation_block(layer.codecs[side], dim) != dim;
         });
}

}  // namespace

std::string_view name_of(Metric metric) {
  constexpr std::array kNames{"key_nmse", "value_nmse", "attention_kl", "output_nmse"};
  return kNames[static_cast<size_t>(metric)];
}

std::optional<double> LayerErrors::mean(Metric metric) const { return mean_of((*this)[metric]); }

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

LayerErrors Analysis::errors(size_t layer) const {
  if (plan.layers[layer].quantized()) return if_quantized[layer];
  LayerErrors none;
  for (const Metric metric : kMetrics) none[metric].resize(if_quantized[layer][metric].size());
  return none;
}

std::optional<double> Analysis::mean(Metric metric) const {
  std::vector<double> layers;
  for (size_t layer = 0; layer < plan.layers.size(); ++layer) {
    if (const auto mean = errors(layer).mean(metric)) layers.push_back(*mean);
  }
  return mean_of(layers);
}

std::vector<std::string> Analysis::warnings() const {
  std::vector<std::string> all;
  for (size_t layer = 0; layer < plan.layers.size(); ++layer) {
    for (const Overflow& overflow : errors(layer).overflows) {
      all.push_back(fmt::format(
          "Overflow in layer {}, head {}, token {}{}: the {} is too large for its codec to "
          "store, so its error is infinite.",
          plan.layers[layer].shape.index, overflow.head, overflow.first_token,
          overflow.count > 1 ? fmt::format(" and {} more", overflow.count - 1) : "",
          name_of(overflow.side)));
    }
  }
  std::ranges::move(plan_warnings(plan, tokens), std::back_inserter(all));
  return all;
}

std::vector<std::string> plan_warnings(const Plan& plan, int64_t length) {
  std::vector<std::string> warnings = plan.warnings;
  if (footprint(plan, length).quantized_values == 0) {
    const std::string reason =
        std::ranges::any_of(plan.layers, &LayerPlan::quantized)
            ? fmt::format("keep.first and keep.last cover all {} tokens", length)
        : std::ranges::any_of(plan.layers, &LayerPlan::is_lossy) ? "every layer is ignored"
                                                                 : "no layer has a codec";
    warnings.push_back(fmt::format("In this plan nothing was quantized: {}.", reason));
  }
  if (const std::vector<int> layers = layers_where(plan, rotates_in_blocks); !layers.empty()) {
    warnings.push_back(fmt::format(
        "The head size of {} is no power of two, so Hadamard mixes only blocks of channels.",
        layer_list(layers)));
  }
  // A plan that uses none of vLLM's formats is not meant for it.
  if (const VllmVerdict vllm = check_vllm(plan); !vllm.dtype.empty()) {
    for (const std::string& difference : vllm.differences) {
      warnings.push_back(fmt::format("vLLM cannot serve this plan: {}.", difference));
    }
  }
  return warnings;
}

std::optional<RateDistortion> rate_distortion(const Analysis& analysis, Side side) {
  Footprint size;
  std::vector<double> errors;
  for (size_t i = 0; i < analysis.plan.layers.size(); ++i) {
    const LayerPlan& layer = analysis.plan.layers[i];
    if (layer.ignored || !layer.codecs[side].is_lossy()) continue;
    size += footprint(layer, side, analysis.plan.keep, analysis.tokens);
    errors.push_back(analysis.if_quantized[i].mean(nmse_of(side)).value_or(0));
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
