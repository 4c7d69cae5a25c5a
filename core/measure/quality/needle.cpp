#include "core/measure/quality/needle.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/measure/quality/cache_audit.h"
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

/// Adds one plan's answer to each of the part's trials.
void add_answers(NeedlePart& part, const Plan& plan, LanguageModel& model,
                 const Progress& progress) {
  const Haystack& haystack = part.result.haystack;
  const FittedPlan fitted = fitted_plan(plan, model.files());
  for (const int64_t length : haystack.grid.lengths) {
    std::vector<Generation> prompts;
    std::vector<NeedlePart::Trial*> trials;
    for (auto& [index, trial] : part.trials) {
      if (haystack.trials[index].length != length) continue;
      prompts.push_back({&haystack.trials[index].prompt, &fitted});
      trials.push_back(&trial);
    }
    const std::vector<Continuation> continuations = model.generate(
        prompts, {haystack.answer_tokens},
        progress.renamed(fmt::format("Needle test at {} tokens: {}", length, plan.name)));
    for (size_t i = 0; i < trials.size(); ++i) {
      trials[i]->answers.push_back(
          {model.files().tokenizer->bytes_of(continuations[i].tokens), continuations[i].log});
    }
  }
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

NeedlePart run_needles(LanguageModel& model, Calibrator& calibrator, Haystack haystack,
                       std::span<const Plan> plans, Shard shard, const Progress& progress) {
  NeedlePart part{{model.provenance(haystack.text_name), std::move(haystack), {}}};
  const std::vector<NeedleTrial>& trials = part.result.haystack.trials;
  std::vector<int64_t> lengths(trials.size());
  std::ranges::transform(trials, lengths.begin(), &NeedleTrial::length);
  for (const int64_t index : shard.items(lengths)) {
    const std::vector<int64_t>& prompt = trials[index].prompt;
    // The last token is never fed back.
    part.trials[index] = {model.files().tokenizer->bytes_of(prompt),
                          std::ssize(prompt) + part.result.haystack.answer_tokens - 1};
  }
  // A plan that cannot run is found before any has taken minutes.
  std::vector<Plan> calibrated;
  for (const Plan& plan : plans) {
    auto [own, notes] = calibrated_for(part.result.haystack, plan, calibrator, progress);
    part.result.scores.push_back({.plan = plan, .fit_notes = std::move(notes)});
    calibrated.push_back(std::move(own));
  }
  for (const Plan& plan : calibrated) add_answers(part, plan, model, progress);
  return part;
}

NeedleResult needles_of(const NeedlePart& whole) {
  NeedleResult result = whole.result;
  for (const auto& [index, trial] : whole.trials) result.prompts.push_back(trial.prompt);
  for (size_t i = 0; i < result.scores.size(); ++i) {
    NeedleScore& score = result.scores[i];
    CacheAudit audit(score.plan);
    for (const auto& [index, trial] : whole.trials) {
      const auto& [text, log] = trial.answers[i];
      score.answers.push_back(text);
      score.found.push_back(result.haystack.trials[index].is_answered_by(text));
      audit.add(log, score.plan, trial.cached_tokens);
    }
    audit.check(score.plan);
    score.quantized_values = audit.quantized_values();
    // A person's own preset may have the same name.
    const bool is_baseline = score.plan.name == kBaselineName &&
                             std::ranges::none_of(score.plan.layers, &LayerPlan::is_lossy);
    if (!is_baseline) score.warnings = audit.warnings(score.plan);
  }
  return result;
}

}  // namespace kvlens
