#include "app/cli/commands.h"
#include "app/cli/console.h"
#include "app/cli/json_results.h"
#include "core/base/text.h"
#include "core/model/weights/model_names.h"
#include "core/workbench/tables/diagnosis_tables.h"
#include "core/workbench/tables/error_tables.h"

namespace kvlens::cli {
namespace {

using nlohmann::ordered_json;

Selection explained_head(const Options& options, const ModelShape& shape) {
  const LayerIndex layer{options.explained_head[0]};
  const int head = options.explained_head[1];
  const std::optional<CacheSlot> slot = shape.slot_of(layer);
  if (!slot) throw InputError("--explain: the capture has no cache of layer {}", layer);
  if (const int heads = shape.layers[*slot].heads; head >= heads)
    throw InputError("--explain: layer {} has heads 0 to {}, and no head {}", layer, heads - 1,
                     head);
  return {.slot = *slot, .head = head};
}

ordered_json diagnosis_json(const HeadDiagnosis& found) {
  ordered_json cures = ordered_json::array();
  for (const Cure& cure : found.cures)
    cures.push_back({{"cure", cure.title},
                     {"output_nmse", cure.output_nmse},
                     {"added_bytes", cure.added_bytes}});
  return {{"output_nmse", found.output_nmse},
          {"output_nmse_from_keys", found.output_alone.key},
          {"output_nmse_from_values", found.output_alone.value},
          {"logit_noise", found.logit_noise},
          {"query_energy", found.query_energy},
          {"key_error", found.key_error},
          {"top_weight", found.attention.top_weight},
          {"effective_tokens", found.attention.effective_tokens},
          {"cures", cures}};
}

}  // namespace

void analyze(const Options& options) {
  if (options.preset_names.empty() && options.dequantized_files.empty())
    throw InputError("--preset is required, unless --dequantized is given");
  const std::vector<Imported> imported = options.presets();
  const Workbench::Shared workbench = options.open_file();
  workbench->forget_saved_results();
  const ModelShape& shape = workbench->shape();
  const Deployment deployment = options.deployment(imported, shape);
  const std::vector<ResolvedPreset> presets = options.usable(imported, shape, deployment);
  const std::optional<Selection> explained =
      options.explained_head.empty() ? std::nullopt : std::optional(explained_head(options, shape));
  // The files go first, so that a bad one fails at once.
  std::vector<Analysis> outside;
  outside.reserve(options.dequantized_files.size());
  for (const std::string& file : options.dequantized_files)
    outside.push_back(*workbench->run(DequantizedRequest{{}, file}, console_progress()));

  std::vector<std::string> labels = labels_of(presets, shape);
  std::vector<Analysis> analyses;
  for (const auto& [preset, plan] : presets) {
    analyses.push_back(*workbench->run(ErrorRequest{{}, plan}, console_progress()));
    print_warnings(plan.name, analyses.back().warnings());
  }
  for (const Analysis& own : outside) labels.push_back(analyses.emplace_back(own).plan.name);

  ordered_json json =
      options.json ? analyses_json(analyses, *workbench, deployment) : ordered_json();
  std::vector<Table> tables;
  for (int i = 0; i < std::ssize(analyses); ++i) {
    const Analysis& analysis = analyses[i];
    if (!explained) {
      tables.push_back(layer_error_table(analysis, provenance_name(shape), deployment, labels[i]));
      continue;
    }
    const std::optional<HeadDiagnosis> found = *workbench->run(
        DiagnosisRequest{{}, analysis.plan, explained->slot, explained->head, deployment.context},
        console_progress());
    if (!found) throw InputError("--explain: the capture has no queries to judge that layer by");
    json["results"][i]["diagnosis"] = diagnosis_json(*found);
    const Focus focus{analysis.plan, *explained, labels, i, analysis.device, analysis.tokens};
    Table& table = tables.emplace_back(cure_table(focus, *found));
    table.title = fmt::format("{} on {}", labels[i], provenance_name(shape));
    table.caption = joined(diagnosis_text(focus, *found), "\n") + "\n" + table.caption;
  }
  if (!outside.empty() && !presets.empty()) {
    tables.push_back(comparison_table(analyses, labels, deployment));
    tables.back().title = "Side by side";
  }
  options.json ? print_json(json) : print_tables(tables);
}

}  // namespace kvlens::cli
