#include "core/workbench/charts/rotation_charts.h"

#include <fmt/core.h>

#include <cmath>
#include <numbers>

#include "core/workbench/tables/error_tables.h"

namespace kvlens {
namespace {

std::string title_after_transforms(const Codec& codec) {
  if (has_transform_besides_rotation(codec)) return "After all transforms";
  return rotation_choice_of(codec) == RotationChoice::seeded_signs ||
                 rotation_of(codec) == Rotation::vllm
             ? "After random signs and rotation"
             : "After rotation";
}

Map magnitude_map(const std::string& title, const ValueDistribution& spread,
                  const RotationEffect& effect) {
  const auto first_token = [width = spread.tokens_per_column, first = effect.first_token](
                               int column) { return first + column * width; };
  const int64_t end = effect.first_token + effect.tokens;
  return {.title = title,
          .x_label = "Token",
          .y_label = "Channel",
          .rows = static_cast<int>(spread.channel_rms.size()),
          .values = {spread.magnitudes.begin(), spread.magnitudes.end()},
          .column_label = [=](int column) { return std::to_string(first_token(column)); },
          .hover =
              [=](int column, int row, double value) {
                const int64_t first = first_token(column);
                const int64_t last = std::min(first_token(column + 1), end) - 1;
                return first == last
                           ? fmt::format("Token {}, channel {}\nMagnitude: {}", first, row,
                                         number_text(value, 6))
                           : fmt::format("Tokens {} to {}, channel {}\nLargest magnitude: {}",
                                         first, last, row, number_text(value, 6));
              }};
}

/// Leaves out the empty bins at both ends.
Series density_series(const char* name, Colour colour, const Histogram& histogram) {
  Series series{name, colour, Series::Style::area};
  const double scale = static_cast<double>(histogram.total()) * histogram.bin_width();
  for (size_t bin = 0; bin < histogram.counts.size(); ++bin) {
    if (series.x.empty() && histogram.counts[bin] == 0) continue;
    series.x.push_back(histogram.centre(bin));
    series.y.push_back(static_cast<double>(histogram.counts[bin]) / scale);
  }
  while (!series.y.empty() && series.y.back() == 0) {
    series.x.pop_back();
    series.y.pop_back();
  }
  return series;
}

}  // namespace

std::string rotation_note(const Focus& focus) {
  std::vector notes{focus.ignored_note()};
  if (rotation_of(focus.codec()) == Rotation::none)
    notes.emplace_back("This codec does not rotate. This shows what a plain Hadamard would do.");
  if (focus.codec().needs_fit())
    notes.emplace_back(
        "Each rotation is calibrated on the first half of the capture, and measured on the rest.");
  return joined_distinct(notes);
}

std::array<Map, 2> magnitude_maps(const Focus& focus, const RotationEffect& effect) {
  std::array maps{magnitude_map(focus.place() + ": magnitude", effect.before, effect),
                  magnitude_map(title_after_transforms(focus.codec()), effect.after, effect)};
  for (Map& map : maps) map.subject = selected_head_subject(focus);
  share_scale(maps, ColourScale::Kind::linear);
  return maps;
}

Chart channel_rms_chart(const Focus& focus, const RotationEffect& effect) {
  const std::vector<double> x = counting(effect.before.channel_rms.size());
  return {
      .title = "RMS of each channel",
      .x = {"Channel", Axis::Scale::integer},
      .y = {"RMS"},
      .series = {{"Before", Colour::reference(), Series::Style::area, x, effect.before.channel_rms},
                 {"After", Colour::preset(focus.active), Series::Style::line, x,
                  effect.after.channel_rms}},
      .subject = selected_head_subject(focus)};
}

Chart value_distribution_chart(const Focus& focus, const RotationEffect& effect) {
  Series gaussian{"Gaussian, which codebooks assume", Colour::text(), Series::Style::dashes};
  for (int step = -40; step <= 40; ++step) {
    const double x = step / 10.0;
    gaussian.x.push_back(x);
    gaussian.y.push_back(std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi));
  }
  return {.title = "Distribution of values",
          .x = {"Value / vector RMS"},
          .y = {"Density", Axis::Scale::log},
          .series = {density_series("Before", Colour::reference(), effect.before.histogram),
                     density_series("After", Colour::preset(focus.active), effect.after.histogram),
                     gaussian},
          .subject = selected_head_subject(focus)};
}

std::array<Map, 2> rotation_gain_maps(const Focus& focus, const RotationTrials& trials) {
  const Metric metric = focus.selection.metric;
  const auto gain_of = [&](RotationChoice choice) {
    Map map = layer_head_map(
        rotation_title(choice) + " vs. no rotation (dB)", focus.plan, focus.selection,
        [&](const StackLayer& layer) {
          return change_in_decibels(
              layer.errors_in(trials.at(RotationChoice::none).if_quantized[layer.slot]),
              layer.errors_in(trials.at(choice).if_quantized[layer.slot]), metric);
        });
    map.legend = focus.title(metric) + ", measured. Blue: rotation helps. Red: it hurts.";
    map.subject = active_preset(focus);
    return map;
  };
  std::array maps{gain_of(RotationChoice::hadamard), gain_of(RotationChoice::seeded_signs)};
  share_scale(maps, ColourScale::Kind::diverging);
  return maps;
}

}  // namespace kvlens
