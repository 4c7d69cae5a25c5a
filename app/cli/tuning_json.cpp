#include "app/cli/json_results.h"
#include "app/cli/tuning.h"
#include "core/deploy/engines/served.h"
#include "core/runtime/codec/codec_table.h"
#include "core/workbench/tables/tuning_tables.h"

namespace kvlens::cli {
namespace {

using nlohmann::ordered_json;

std::string codec_text(const LayerPlan& layer, Side side) {
  return label_of(layer.codecs_in_use()[side]);
}

ordered_json checked_json(const MeasuredPlan& checked, const Tuning& tuning) {
  const Quality& quality = *checked.quality;
  const Allocation size = tuning.size_of(quality.plan);
  return {{"bits_per_value", size.bits_per_value()},
          {"cache_bytes", size.bytes},
          {"allocated_by", size.is_engines ? ordered_json(quality.plan.target) : ordered_json()},
          {"predicted_kl", figure_json(tuning.sensitivities.predicted_kl(quality.plan))},
          {"measured_kl", quality.kl_mean},
          {"measured_kl_interval", {quality.kl_interval.low, quality.kl_interval.high}}};
}

}  // namespace

ordered_json tuning_json(const Tuning& tuning, const TuningLog& log, const Workbench& workbench,
                         const Options& options, std::span<const std::string> warnings) {
  const MeasuredPlan& chosen = tuning.chosen.value();
  const BySlot<LayerShape>& layers = tuning.space->shape().layers;
  ordered_json report = run_json(workbench.last_run(), workbench.shape());
  const Engine* engine = tuning.goal.scope.engine;
  report.update(
      {{"stock", !stock_sentence(tuning).empty()},
       {"output", options.output},
       {"target", engine != nullptr ? engine->name : kNoEngine},
       {"context", tuning.goal.context},
       {"keep", {{"first", tuning.space->keep().first}, {"last", tuning.space->keep().last}}}});
  report.update(checked_json(chosen, tuning));
  report.update({{"warnings", warnings},
                 {"tokens",
                  {{"trials", tuning.split.trials.size()},
                   {"refinement", tuning.split.refinement.size()},
                   {"held_out", tuning.split.held_out.size()}}},
                 {"trials", tuning.trials},
                 {"expected_seconds", log.expected_seconds},
                 {"seconds", log.seconds}});
  for (const LayerPlan& layer : chosen.quality->plan.layers) {
    report["layers"].push_back({{"index", to_int(layer.shape.index)},
                                {"quantized", layer.quantized()},
                                {"key", codec_text(layer, Side::key)},
                                {"value", codec_text(layer, Side::value)}});
  }
  for (const auto& [slot, kl] : tuning.sensitivities.null_trials)
    report["noise_floor"].push_back({{"layer", to_int(layers[slot].index)}, {"kl", kl}});
  report["sensitivities"] = ordered_json::array();
  for (const auto& [placement, entry] : tuning.sensitivities.entries) {
    report["sensitivities"].push_back({{"layer", to_int(layers[placement.slot].index)},
                                       {"side", name_of(placement.side)},
                                       {"codec", label_of(placement.codec)},
                                       {"rounds_queries", placement.rounding.queries.is_lossy()},
                                       {"attention_error", entry.attention_error},
                                       {"gradient_kl", figure_json(entry.gradient_kl)},
                                       {"tried", entry.kl.has_value()},
                                       {"measured_kl", figure_json(entry.kl)},
                                       {"predicted_kl", tuning.sensitivities.cost(placement)}});
  }
  for (const MeasuredPlan& step : tuning.refinements) {
    report["refinements"].push_back(checked_json(step, tuning));
    report["refinements"].back()["origin"] = step.origin;
  }
  for (const MeasuredPlan& built_in : tuning.built_ins) {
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

}  // namespace kvlens::cli
