#include "core/measure/quality/needle.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/measure/quality/proof.h"
#include "core/measure/quality/statistics.h"
#include "core/model/tokenizer/tokenizer.h"

namespace kvlens {
namespace {

NeedleScore score_of(const Plan& plan, const Plan& calibrated, const Haystack& haystack,
                     LanguageModel& model, const Progress& progress) {
  NeedleScore score{.plan = plan, .fit_notes = calibration_notes(calibrated)};
  const FittedPlan fitted = fitted_plan(calibrated, model.files());
  Proof proof(plan);
  const size_t per_length = haystack.trials.size() / haystack.grid.lengths.size();
  for (size_t first = 0; first < haystack.trials.size(); first += per_length) {
    const auto trials = std::span(haystack.trials).subspan(first, per_length);
    std::vector<std::vector<int64_t>> prompts;
    for (const NeedleTrial& trial : trials) prompts.push_back(trial.prompt);
    const std::vector<Continuation> continuations = model.generate(
        prompts, fitted, haystack.answer_tokens,
        progress.renamed(fmt::format("Needles in {} tokens: {}", trials[0].length, plan.name)));
    for (size_t i = 0; i < trials.size(); ++i) {
      score.answers.push_back(model.files().tokenizer->bytes_of(continuations[i].tokens));
      score.found.push_back(trials[i].is_answered_by(score.answers.back()));
      // The last token is never fed back.
      proof.add(continuations[i].log, plan, std::ssize(prompts[i]) + haystack.answer_tokens - 1);
    }
  }
  proof.check(plan);
  score.quantized_values = proof.quantized_values();
  score.warnings = proof.warnings(plan);
  return score;
}

}  // namespace

NeedleContest contest(const NeedleScore& first, const NeedleScore& second) {
  NeedleContest result;
  for (size_t i = 0; i < first.found.size(); ++i) {
    if (first.found[i] != second.found[i])
      ++(first.found[i] ? result.only_first : result.only_second);
  }
  result.p = mcnemar_p(result.only_first, result.only_second);
  return result;
}

int NeedleResult::found_in(int cell, const NeedleScore& score) const {
  const auto first = score.found.begin() + cell * haystack.grid.repeats;
  return static_cast<int>(std::count(first, first + haystack.grid.repeats, true));
}

int NeedleResult::cells_without_evidence() const {
  int blank = 0;
  for (int cell = 0; cell < cells(); ++cell) blank += is_evidence(cell) ? 0 : 1;
  return blank;
}

std::vector<std::string> NeedleResult::warnings() const {
  std::vector<std::string> all;
  if (const int blank = cells_without_evidence(); blank > 0)
    all.push_back(
        fmt::format("The exact model fails {} of {} cells, which are no evidence about a codec.",
                    blank, cells()));
  if (std::ssize(haystack.trials) < kFewestNeedleTrials)
    all.push_back(fmt::format("With under {} trials, only a large difference can show.",
                              kFewestNeedleTrials));
  return all;
}

NeedleResult find_needles(LanguageModel& model, Calibrator& calibrator, Haystack haystack,
                          std::span<const Plan> plans, const NeedleResult* earlier,
                          const Progress& progress) {
  Preset exact;
  exact.name = "baseline";
  std::vector<Plan> all{resolve(exact, model.shape())};
  all.insert(all.end(), plans.begin(), plans.end());
  // A plan that cannot run is found before any has taken minutes.
  std::vector<Plan> calibrated;
  calibrated.reserve(all.size());
  for (const Plan& plan : all) calibrated.push_back(calibrator.completed(plan, progress));

  NeedleResult result{model.provenance(haystack.text_name), std::move(haystack), {}};
  const auto known = earlier != nullptr && earlier->haystack.grid == result.haystack.grid
                         ? std::span(earlier->scores)
                         : std::span<const NeedleScore>();
  for (size_t i = 0; i < all.size(); ++i) {
    const auto found = std::ranges::find(known, all[i], &NeedleScore::plan);
    result.scores.push_back(
        found != known.end() ? *found
                             : score_of(all[i], calibrated[i], result.haystack, model, progress));
  }
  result.scores.front().warnings.clear();  // that it quantized nothing
  return result;
}

}  // namespace kvlens
