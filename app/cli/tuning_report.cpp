#include "app/cli/tuning_report.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "app/cli/console.h"
#include "app/cli/reports.h"
#include "core/base/text.h"
#include "core/plan/preset/footprint.h"
#include "core/runtime/codec/codec_table.h"

namespace kvlens::cli {
namespace {

using nlohmann::ordered_json;

constexpr size_t kPlacesNamed = 6;

std::string most_sensitive(const Tuning& tuning) {
  std::vector<std::string> places;
  for (const auto& [layer, side] : tuning.sensitivities.ranking()) {
    if (places.size() < kPlacesNamed)
      places.push_back(
          fmt::format("{}s of {}", name_of(side), tuning.space->shape().layers[layer].index));
  }
  return joined(places);
}

std::string codec_text(const LayerPlan& layer, Side side) {
  return label_of(layer.codecs_in_use()[side]);
}

ordered_json checked_json(const Checked& checked, const Tuning& tuning) {
  const Quality& quality = *checked.quality;
  const Footprint size = footprint(quality.plan, tuning.goal.context);
  const std::optional<double> predicted = tuning.sensitivities.predicted_kl(quality.plan);
  return {{"bits_per_value", size.bits_per_value()},
          {"cache_bytes", size.bytes},
          {"predicted_kl", predicted ? ordered_json(*predicted) : ordered_json()},
          {"measured_kl", quality.kl_mean},
          {"measured_kl_interval", {quality.kl_interval.low, quality.kl_interval.high}}};
}

ordered_json tuning_json(const Tuning& tuning, const TuningLog& log, const ModelRun& run,
                         const Options& options) {
  const Checked& chosen = tuning.chosen.value();
  const std::vector<LayerShape>& layers = tuning.space->shape().layers;
  ordered_json report = run.provenance();
  report.update({{"output", options.output}, {"context", tuning.goal.context}});
  report.update(checked_json(chosen, tuning));
  report.update({{"warnings", tuning.warnings()},
                 {"tokens",
                  {{"trials", tuning.split.trials.size()},
                   {"refinement", tuning.split.refinement.size()},
                   {"held_out", tuning.split.held_out.size()}}},
                 {"trials", tuning.trials},
                 {"expected_seconds", log.expected_seconds},
                 {"seconds", log.seconds}});
  for (const LayerPlan& layer : chosen.quality->plan.layers) {
    report["layers"].push_back({{"index", layer.shape.index},
                                {"quantized", layer.quantized()},
                                {"key", codec_text(layer, Side::key)},
                                {"value", codec_text(layer, Side::value)}});
  }
  for (const auto& [layer, kl] : tuning.sensitivities.null_trials)
    report["noise_floor"].push_back({{"layer", layers[layer].index}, {"kl", kl}});
  report["sensitivities"] = ordered_json::array();
  for (const auto& [placement, entry] : tuning.sensitivities.entries) {
    report["sensitivities"].push_back(
        {{"layer", layers[placement.layer].index},
         {"side", name_of(placement.side)},
         {"codec", label_of(placement.codec)},
         {"attention_error", entry.attention_error},
         {"tried", entry.kl.has_value()},
         {"measured_kl", entry.kl ? ordered_json(*entry.kl) : ordered_json()},
         {"predicted_kl", tuning.sensitivities.cost(placement)}});
  }
  for (const Checked& step : tuning.refinements) {
    report["refinements"].push_back(checked_json(step, tuning));
    report["refinements"].back()["origin"] = step.origin;
  }
  for (const Checked& built_in : tuning.built_ins) {
    report["presets"].push_back({{"preset", built_in.preset.name}});
    report["presets"].back().update(checked_json(built_in, tuning));
  }
  for (const FrontierPoint& point : tuning.frontier) {
    report["frontier"].push_back({{"bits_per_value", tuning.bits_per_value(point.bytes)},
                                  {"cache_bytes", point.bytes},
                                  {"predicted_kl", point.cost}});
  }
  return report;
}

void print_layers(const Plan& plan) {
  Table table{{"side", "codec", "layers"}};
  for (const Side side : kSides) {
    std::map<Codec, std::vector<int>> by_codec;
    for (const LayerPlan& layer : plan.layers)
      by_codec[layer.codecs_in_use()[side]].push_back(layer.shape.index);
    for (const auto& [codec, layers] : by_codec)
      table.push_back(
          {fmt::format("{}s", name_of(side)), label_of(codec), joined(as_ranges(layers))});
  }
  print_table(table, 3);
}

void print_comparison(const Tuning& tuning) {
  std::vector<Checked> plans = tuning.built_ins;
  plans.push_back(tuning.chosen.value());
  plans.back().preset.name = "* the tuned plan";
  const auto size_of = [&](const Checked& checked) {
    return footprint(checked.quality->plan, tuning.goal.context);
  };
  std::ranges::stable_sort(plans, {},
                           [&](const Checked& checked) { return size_of(checked).bytes; });
  Table table{{"plan", "bits", "cache", "predicted KL", "measured KL", "95% interval"}};
  for (const Checked& checked : plans) {
    table.push_back({checked.preset.name, fmt::format("{:.2f}", size_of(checked).bits_per_value()),
                     byte_size(size_of(checked).bytes),
                     error_text(tuning.sensitivities.predicted_kl(checked.quality->plan)),
                     error_text(checked.quality->kl_mean),
                     interval_text(checked.quality->kl_interval)});
  }
  print_table(table, 1);
}

}  // namespace

void TuningLog::add(const Tuning& tuning) {
  using enum Tuning::Stage;
  const double now =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  if (tuning.stage == ranked) {
    seconds["ranking"] = now;
    print_status(fmt::format("Most sensitive by attention error: {}.", most_sensitive(tuning)));
  } else if (tuning.stage == timed) {
    seconds["noise_floor"] = now;
    expected_seconds = tuning.expected_seconds;
    print_status(
        fmt::format("{} trials on {} tokens and their refinement will take an estimated {}.",
                    tuning.trials, tuning.split.trials.size(), rough_duration(expected_seconds)));
  } else if (tuning.stage == refining) {
    seconds["trials"] = now;
    print_status(fmt::format("Most sensitive by end-to-end KL: {}.", most_sensitive(tuning)));
  } else if (tuning.stage != trying) {
    seconds.try_emplace(tuning.stage == checked ? "refinement" : "total", now);
  }
}

void report_tuning(const Tuning& tuning, const TuningLog& log, const ModelRun& run,
                   const Options& options) {
  if (options.json) return print_json(tuning_json(tuning, log, run, options));
  const Quality& quality = *tuning.chosen.value().quality;
  print_line(fmt::format("Wrote {}, tuned on {}.\n", options.output, run.description()));
  print_layers(quality.plan);
  print_line("");
  print_comparison(tuning);
  print_line(fmt::format(
      "\nSizes are at {} tokens. Predicted KL sums the costs from {} trials on the first {} "
      "tokens, where the noise floor is {}.\n"
      "Refinement measured {} on the next {}. Measured KL is on {} further tokens.",
      tuning.goal.context, tuning.trials, tuning.split.trials.size(),
      error_text(tuning.sensitivities.noise_floor(0)),
      tuning.refinements.size() == 1 ? "one plan"
                                     : fmt::format("{} whole plans", tuning.refinements.size()),
      tuning.split.refinement.size(), tuning.split.held_out.size()));
  const Engine* engine = tuning.goal.scope.engine;
  print_line(engine != nullptr
                 ? fmt::format("{} serves this plan; `export --to {}` writes its settings.",
                               engine->title, engine->name)
                 : "To search only what an engine serves, add --target.");
}

}  // namespace kvlens::cli
