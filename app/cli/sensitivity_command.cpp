#include "app/cli/commands.h"
#include "app/cli/console.h"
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

void sensitivity(const Options& options) {
  const std::vector<Imported> imported = options.presets();
  const Workbench::Shared workbench = options.open_model(ModelOutput::logits);
  const ModelShape& shape = workbench->shape();
  const Deployment deployment = options.deployment(imported, shape);
  const std::vector<ResolvedPreset> presets = options.usable(imported, shape, deployment);
  const std::vector<std::string> labels = labels_of(presets, shape);
  ordered_json results = ordered_json::array();
  std::vector<Table> tables;
  Answer<SensitivityRequest> found;
  for (const auto& [preset, plan] : presets) {
    found = workbench->run(SensitivityRequest{{}, plan, quality_window(deployment, shape)},
                           console_progress());
    const std::vector<std::string> warnings = plan_warnings(plan, found->longest_window);
    print_warnings(plan.name, warnings);
    std::ranges::move(sensitivity_tables(*found, labels[results.size()], provenance_name(shape)),
                      std::back_inserter(tables));
    results.push_back(sensitivity_json(*found, warnings));
  }
  print_warnings(workbench->last_run().notes);
  if (!options.json) return print_tables(tables);
  ordered_json report = run_json(*workbench);
  report.update({{"scored_tokens", found->scored_tokens},
                 {"longest_window", found->longest_window},
                 {"deployment", deployment_json(deployment)},
                 {"warnings", workbench->last_run().notes},
                 {"results", results}});
  print_json(report);
}

}  // namespace kvlens::cli
