#include <algorithm>

#include "app/cli/commands.h"
#include "app/cli/console.h"
#include "app/cli/json_results.h"
#include "core/model/tokenizer/tokenizer.h"
#include "core/model/weights/model_names.h"
#include "core/workbench/tables/quality_tables.h"

namespace kvlens::cli {
namespace {

using nlohmann::ordered_json;

ordered_json score_json(const NeedleResult& result, const NeedleScore& score) {
  ordered_json cells = ordered_json::array();
  for (int cell = 0; cell < result.cells(); ++cell) {
    const NeedleTrial& trial = result.haystack.trials[cell * result.haystack.grid.repeats];
    cells.push_back({{"length", trial.length},
                     {"depth", trial.depth},
                     {"found", result.found_in(cell, score)},
                     {"evidence", result.is_evidence(cell)}});
  }
  return {{"preset", score.plan.name},
          {"target", target_name(score.plan)},
          {"found", std::ranges::count(score.found, true)},
          {"quantized_values", score.quantized_values},
          {"calibration", score.fit_notes},
          {"warnings", score.warnings},
          {"cells", cells},
          {"found_by_trial", score.found},
          {"answers", score.answers}};
}

ordered_json needle_json(const Workbench& workbench, const NeedleResult& result) {
  ordered_json report = run_json(workbench);
  report.update({{"repeats", result.haystack.grid.repeats},
                 {"warnings", result.warnings()},
                 {"baseline", score_json(result, result.scores.front())}});
  for (const NeedleScore& score : std::span(result.scores).subspan(1))
    report["results"].push_back(score_json(result, score));
  for (auto first = result.scores.begin(); first != result.scores.end(); ++first) {
    for (auto second = first + 1; second != result.scores.end(); ++second) {
      const PairedCounts outcome = paired_counts(first->found, second->found);
      report["mcnemar"].push_back({{"first", first->plan.name},
                                   {"second", second->plan.name},
                                   {"only_first", outcome.only_first},
                                   {"only_second", outcome.only_second},
                                   {"p", outcome.p}});
    }
  }
  for (const NeedleTrial& trial : result.haystack.trials)
    report["trials"].push_back(
        {{"length", trial.length},
         {"depth", trial.depth},
         {"number", trial.number},
         {"prompt", workbench.last_run().tokenizer->bytes_of(trial.prompt)}});
  return report;
}

}  // namespace

void needle(const Options& options) {
  const std::vector<Imported> imported = options.presets();
  const Workbench::Shared workbench = options.open_model(ModelOutput::logits);
  const ModelShape& shape = workbench->shape();
  const NeedleRequest request{{},
                              options.usable(imported, shape, options.deployment(imported, shape)),
                              options.needle_grid,
                              options.tokens};
  const Answer<NeedleRequest> needles = workbench->run(request, console_progress());
  const NeedleResult& result = needles->result;

  print_warnings(result.warnings());
  for (const NeedleScore& score : result.scores) print_warnings(score.plan.name, score.warnings);
  options.json ? print_json(needle_json(*workbench, result))
               : print_tables(needle_tables(result, provenance_name(shape),
                                            labels_of(request.presets, shape)));
}

}  // namespace kvlens::cli
