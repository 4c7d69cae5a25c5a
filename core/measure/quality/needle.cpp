#include "core/measure/quality/needle.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/measure/quality/cache_audit.h"
#include "core/measure/quality/statistics.h"
#include "core/model/tokenizer/tokenizer.h"
#include "core/plan/fit/text_overlap.h"

namespace kvlens {
namespace {

/// The share of the prompts' tokens that overlap these texts.
double share_seen(const Haystack& haystack, std::span<const TextFingerprint> texts) {
  double seen = 0;
  double all = 0;
  for (const NeedleTrial& trial : haystack.trials) {
    seen += static_cast<double>(tokens_in(TextOverlap(trial.prompt).seen_by(texts)));
    all += static_cast<double>(trial.prompt.size());
  }
  return seen / all;
}

struct CalibratedPlan {
  Plan plan;
  std::vector<std::string> fit_notes{};
};

/// No calibration has seen a needle, so some overlap with the text around them is only noted.
CalibratedPlan calibrated_for(const Haystack& haystack, Plan plan, Calibrator& calibrator,
                              const Progress& progress) {
  const bool is_skipped = skip_calibrations(
      plan, [&](const Calibration& saved) { return share_seen(haystack, saved.texts) > 0.5; });
  CalibratedPlan result{calibrator.completed(std::move(plan), progress)};
  result.fit_notes = calibration_notes(result.plan);
  if (is_skipped) result.fit_notes.insert(result.fit_notes.begin(), kSkippedCalibrationNote);
  if (const double share = share_seen(haystack, calibration_texts_of(result.plan)); share > 0) {
    result.fit_notes.push_back(
        fmt::format("{:.3g}% of the prompts' tokens overlap the calibration text.", 100 * share));
  }
  return result;
}

NeedleScore score_of(const Plan& plan, const CalibratedPlan& calibrated, const Haystack& haystack,
                     LanguageModel& model, const Progress& progress) {
  NeedleScore score{.plan = plan, .fit_notes = calibrated.fit_notes};
  const FittedPlan fitted = fitted_plan(calibrated.plan, model.files());
  CacheAudit audit(plan);
  const size_t per_length = haystack.trials.size() / haystack.grid.lengths.size();
  for (size_t first = 0; first < haystack.trials.size(); first += per_length) {
    const auto trials = std::span(haystack.trials).subspan(first, per_length);
    std::vector<Generation> prompts;
    for (const NeedleTrial& trial : trials) prompts.push_back({&trial.prompt, &fitted});
    const std::vector<Continuation> continuations = model.generate(
        prompts, {haystack.answer_tokens},
        progress.renamed(fmt::format("Needle test at {} tokens: {}", trials[0].length, plan.name)));
    for (size_t i = 0; i < trials.size(); ++i) {
      score.answers.push_back(
          model.files().required_tokenizer("the needle test").bytes_of(continuations[i].tokens));
      score.found.push_back(trials[i].is_answered_by(score.answers.back()));
      // The last token is never fed back.
      audit.add(continuations[i].log, plan,
                std::ssize(trials[i].prompt) + haystack.answer_tokens - 1);
    }
  }
  audit.check(plan);
  score.quantized_values = audit.quantized_values();
  score.warnings = audit.warnings(plan);
  return score;
}

}  // namespace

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
        fmt::format("The unquantized model fails in {} of {} cells, so those cells are no evidence "
                    "about a preset.",
                    blank, cells()));
  if (std::ssize(haystack.trials) < kFewestNeedleTrials)
    all.push_back(
        fmt::format("With fewer than {} trials, the test can detect only large differences.",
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
  std::vector<CalibratedPlan> calibrated;
  calibrated.reserve(all.size());
  for (const Plan& plan : all)
    calibrated.push_back(calibrated_for(haystack, plan, calibrator, progress));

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
