#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "app/cli/commands.h"
#include "app/cli/console.h"
#include "app/cli/model_run.h"
#include "core/measure/quality/needle.h"
#include "core/model/tokenizer/tokenizer.h"

namespace kvlens::cli {
namespace {

using nlohmann::ordered_json;

/// Calls `use` for every two scores, the exact model's included.
template <typename Use>
void for_each_contest(const NeedleResult& result, Use use) {
  for (auto first = result.scores.begin(); first != result.scores.end(); ++first) {
    for (auto second = first + 1; second != result.scores.end(); ++second)
      use(first->plan.name, second->plan.name, contest(*first, *second));
  }
}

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
          {"found", std::ranges::count(score.found, true)},
          {"quantized_values", score.quantized_values},
          {"calibration", score.fit_notes},
          {"warnings", score.warnings},
          {"cells", cells},
          {"found_by_trial", score.found},
          {"answers", score.answers}};
}

ordered_json needle_json(const ModelRun& run, const NeedleResult& result) {
  ordered_json report = run.provenance();
  report.update({{"repeats", result.haystack.grid.repeats},
                 {"warnings", result.warnings()},
                 {"baseline", score_json(result, result.scores.front())}});
  for (const NeedleScore& score : std::span(result.scores).subspan(1))
    report["results"].push_back(score_json(result, score));
  for_each_contest(result,
                   [&](const std::string& first, const std::string& second, NeedleContest outcome) {
                     report["mcnemar"].push_back({{"first", first},
                                                  {"second", second},
                                                  {"only_first", outcome.only_first},
                                                  {"only_second", outcome.only_second},
                                                  {"p", outcome.p}});
                   });
  for (const NeedleTrial& trial : result.haystack.trials)
    report["trials"].push_back({{"length", trial.length},
                                {"depth", trial.depth},
                                {"number", trial.number},
                                {"prompt", run.prepared.model.tokenizer->bytes_of(trial.prompt)}});
  return report;
}

void print_grid(const NeedleResult& result, const NeedleScore& score) {
  const NeedleGrid& grid = result.haystack.grid;
  print_line(fmt::format("\n{}: {} of {} found", score.plan.name,
                         std::ranges::count(score.found, true), score.found.size()));
  for (const std::string& note : score.fit_notes) print_line(note);
  Table table{{"tokens \\ depth"}};
  for (const int depth : grid.depths) table[0].push_back(fmt::format("{}%", depth));
  for (int cell = 0; cell < result.cells(); ++cell) {
    if (cell % grid.depths.size() == 0)
      table.push_back({std::to_string(grid.lengths[table.size() - 1])});
    table.back().push_back(fmt::format("{}{}/{}", result.is_evidence(cell) ? "" : "?",
                                       result.found_in(cell, score), grid.repeats));
  }
  print_table(table, 1);
}

}  // namespace

void needle(const Options& options) {
  const std::vector<Imported> presets = options.presets();
  const Compute compute = compute_for_model(options);
  const ModelRun run(model_request(options, Reach::logits), compute);
  NeedleGrid grid = options.needle_grid;
  if (grid.lengths.empty()) {
    grid.lengths = doubling_lengths(
        options.tokens.value_or(default_needle_length(run.model->shape(), compute.model_device)));
  }
  Calibrator calibrator(*run.model, run.prepared.passage, 0);
  const NeedleResult result = find_needles(
      *run.model, calibrator, make_haystack(grid, run.prepared.passage, run.prepared.model),
      run.plans(options, presets), nullptr, console_progress());
  print_warnings(result.warnings());
  for (const NeedleScore& score : result.scores) print_warnings(score.plan.name, score.warnings);
  if (options.json) return print_json(needle_json(run, result));

  print_line(fmt::format("Measured by greedy generation: {}.", run.description()));
  for (const NeedleScore& score : result.scores) print_grid(result, score);
  print_line(result.cells_without_evidence() > 0
                 ? "\nA ? marks a cell that the exact model fails: it is no evidence.\n"
                 : "");
  Table table{{"first", "second", "only the first", "only the second", "McNemar's p"}};
  for_each_contest(
      result, [&](const std::string& first, const std::string& second, NeedleContest outcome) {
        table.push_back({first, second, std::to_string(outcome.only_first),
                         std::to_string(outcome.only_second), fmt::format("{:.3g}", outcome.p)});
      });
  print_table(table, 2);
}

}  // namespace kvlens::cli
