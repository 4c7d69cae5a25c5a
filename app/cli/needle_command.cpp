#include <algorithm>

#include "app/cli/commands.h"
#include "app/cli/console.h"
#include "app/cli/job_results.h"
#include "app/cli/json_results.h"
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

std::vector<std::string> warnings_of(const NeedleResult& result, const Measured& on) {
  std::vector<std::string> warnings = on.run.notes;
  std::ranges::move(result.warnings(), std::back_inserter(warnings));
  return warnings;
}

ordered_json needle_json(const NeedleResult& result, const Measured& on) {
  ordered_json report = run_json(on.run, on.shape);
  report.update({{"repeats", result.haystack.grid.repeats},
                 {"warnings", warnings_of(result, on)},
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
  auto prompt = result.prompts.begin();
  for (const NeedleTrial& trial : result.haystack.trials)
    report["trials"].push_back({{"length", trial.length},
                                {"depth", trial.depth},
                                {"number", trial.number},
                                {"prompt", *prompt++}});
  return report;
}

}  // namespace

void print_result(const NeedleResult& result, const Measured& on, const Options& options) {
  print_warnings(warnings_of(result, on));
  for (const NeedleScore& score : result.scores) print_warnings(score.plan.name, score.warnings);
  options.json ? print_json(needle_json(result, on))
               : print_tables(needle_tables(result, provenance_name(on.shape),
                                            labels_of(on.presets, on.shape)));
}

void needle(const Options& options) {
  auto [workbench, on] = open_with_presets(options);
  const Answer<NeedleRequest> needles = workbench->run(
      NeedleRequest{{}, on.presets, options.needle_grid, options.tokens}, console_progress());
  on.run = workbench->last_run();
  print_result(needles->result, on, options);
}

}  // namespace kvlens::cli
