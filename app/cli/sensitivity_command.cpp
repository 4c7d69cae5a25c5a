#include "app/cli/commands.h"
#include "app/cli/console.h"
#include "app/cli/job_results.h"
#include "app/cli/json_results.h"
#include "core/deploy/engines/plan_warnings.h"
#include "core/model/weights/model_names.h"
#include "core/workbench/deploying.h"
#include "core/workbench/tables/sensitivity_tables.h"

namespace kvlens::cli {
namespace {

using nlohmann::ordered_json;

ordered_json sensitivity_json(const PlanSensitivity& sensitivity,
                              std::span<const std::string> warnings) {
  const Plan& plan = sensitivity.plan;
  ordered_json layers = ordered_json::array();
  for (const CacheSlot slot : plan.layers.indices()) {
    ordered_json layer{{"index", to_int(plan.layers[slot].shape.index)},
                       {"quantized", plan.layers[slot].quantized()}};
    for (const Side side : kSides) {
      const std::string name(name_of(kl_of(side)));
      layer[name] = sensitivity.kl(slot, side);
      if (plan.layers[slot].ignored)
        layer["if_quantized"][name] = sensitivity.if_quantized[slot][side];
    }
    layers.push_back(std::move(layer));
  }
  return {{"preset", plan.name},
          {"target", target_name(plan)},
          {"predicted_kl", sensitivity.predicted_kl()},
          {"method", sensitivity.provenance},
          {"calibration", sensitivity.fit_notes},
          {"warnings", warnings},
          {"layers", layers}};
}

}  // namespace

void print_result(const std::vector<PlanSensitivity>& all, const Measured& on,
                  const Options& options) {
  const std::vector<std::string> labels = labels_of(on.presets, on.shape);
  ordered_json results = ordered_json::array();
  std::vector<Table> tables;
  for (const PlanSensitivity& one : all) {
    const std::vector<std::string> warnings = plan_warnings(one.plan, one.longest_window);
    print_warnings(one.plan.name, warnings);
    std::ranges::move(sensitivity_tables(one, labels[results.size()], provenance_name(on.shape)),
                      std::back_inserter(tables));
    results.push_back(sensitivity_json(one, warnings));
  }
  print_warnings(on.run.notes);
  if (!options.json) return print_tables(tables);
  ordered_json report = run_json(on.run, on.shape);
  report.update({{"scored_tokens", all.front().scored_tokens},
                 {"longest_window", all.front().longest_window},
                 {"deployment", deployment_json(on.deployment)},
                 {"warnings", on.run.notes},
                 {"results", results}});
  print_json(report);
}

void sensitivity(const Options& options) {
  auto [workbench, on] = open_with_presets(options);
  const int64_t window = quality_window(on.deployment, on.shape);
  std::vector<PlanSensitivity> all;
  all.reserve(on.presets.size());
  for (const ResolvedPreset& one : on.presets)
    all.push_back(*workbench->run(SensitivityRequest{{}, one.plan, window}, console_progress()));
  on.run = workbench->last_run();
  print_result(all, on, options);
}

}  // namespace kvlens::cli
