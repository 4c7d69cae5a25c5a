#include "core/measure/quality/evaluator.h"

#include <algorithm>
#include <cmath>

#include "core/base/error.h"
#include "core/measure/quality/proof.h"
#include "core/model/tokenizer/tokenizer.h"
#include "core/plan/preset/footprint.h"

namespace kvlens {
namespace {

constexpr size_t kMostRemembered = 64;
/// The exact hidden states of a longer text are computed again for each call.
constexpr int64_t kMostPositionsKept = 16384;

void append(Predictions& to, const Predictions& more) {
  std::ranges::copy(more.kl, std::back_inserter(to.kl));
  std::ranges::copy(more.log_probability, std::back_inserter(to.log_probability));
  std::ranges::copy(more.choices, std::back_inserter(to.choices));
}

/// A window's last position has no token to predict.
double perplexity_from(int64_t first, const Predictions& predictions) {
  std::vector<double> known;
  std::ranges::copy_if(std::span(predictions.log_probability).subspan(first),
                       std::back_inserter(known), [](float value) { return !std::isnan(value); });
  return std::exp(-mean_of(known));
}

}  // namespace

struct Evaluator::Task {
  Quality quality;
  FittedPlan fitted;
  Proof proof;
};

Evaluator::Evaluator(LanguageModel& model, Calibrator& calibrator, const Passage& passage,
                     TokenRange part, int64_t window)
    : model_(model), calibrator_(calibrator), text_name_(passage.name), digests_(passage.ids) {
  const ModelShape& shape = model.shape();
  if (window > shape.context) {
    throw InputError("{}: a window of {} tokens is longer than the {} that the model takes",
                     shape.name, window, shape.context);
  }
  if (std::min(part.size(), window - passage.lead) < 2)
    throw InputError(
        "a window needs at least two tokens of text, or attention has nothing to weigh");
  for (const TokenRange source : passage.windows(part, window)) {
    windows_.push_back({source, passage.part(source)});
    positions_ += std::ssize(windows_.back().ids);
  }
}

int64_t Evaluator::positions_seen_by(const Calibration& calibration) const {
  const int64_t seen = digests_.tokens_seen_by(calibration);
  int64_t positions = 0;
  for (const Window& window : windows_) {
    if (window.source.begin < seen)
      positions += std::ssize(window.ids) - TokenRange{seen, window.source.end}.size();
  }
  return positions;
}

Evaluator::Task Evaluator::task_for(const Plan& plan, const Progress& progress) {
  Quality quality{plan, {}, {}};
  Plan usable = plan;
  const auto each_calibration = [&](const auto& use) {
    for (LayerPlan& layer : usable.layers) {
      for (const Side side : kSides) {
        if (!layer.ignored && layer.calibrations[side]) use(layer.calibrations[side]);
      }
    }
  };
  each_calibration([&](SharedCalibration& saved) {
    if (positions_seen_by(*saved) <= positions_ / 2) return;
    saved = {};
    quality.fit_notes = {"The saved calibration is set aside, as it saw this very text."};
  });
  usable = calibrator_.completed(usable, progress);
  each_calibration([&](const SharedCalibration& saved) {
    quality.judged_from = std::max(quality.judged_from, positions_seen_by(*saved));
  });
  if (quality.judged_from >= positions_ - 1)
    throw InputError("there are too few tokens to both calibrate a codec and judge it");
  std::ranges::move(calibration_notes(usable), std::back_inserter(quality.fit_notes));
  if (quality.judged_from > 0)
    quality.fit_notes.push_back(
        fmt::format("Judged on the tokens after the first {}.", quality.judged_from));
  return {std::move(quality), fitted_plan(usable, model_.files()), Proof(plan)};
}

void Evaluator::run(std::span<Task> tasks, const Progress& progress) {
  std::vector<FittedPlan> plans;
  for (const Task& task : tasks) plans.push_back(task.fitted);
  Baseline baseline{model_.provenance(text_name_),
                    [tokenizer = model_.files().tokenizer](int64_t id) {
                      return tokenizer ? tokenizer->bytes_of(id) : fmt::format("⟨{}⟩ ", id);
                    }};
  for (size_t index = 0; index < windows_.size(); ++index) {
    Window& window = windows_[index];
    if (!window.reading) window.reading = model_.read(window.ids);
    const std::vector<Predictions> results = window.reading->compare(
        plans, windows_.size() == 1
                   ? progress
                   : progress.within("Running the model", static_cast<int64_t>(index),
                                     std::ssize(windows_)));
    for (size_t i = 0; i < tasks.size(); ++i) {
      append(tasks[i].quality.predictions, results[i]);
      tasks[i].proof.add(results[i].log, tasks[i].quality.plan, std::ssize(window.ids),
                         std::ssize(baseline.ids));
    }
    baseline.window_starts.push_back(std::ssize(baseline.ids));
    std::ranges::copy(window.ids, std::back_inserter(baseline.ids));
    append(baseline.predictions, window.reading->exact());
    if (positions_ > kMostPositionsKept) window.reading.reset();
  }
  baseline.perplexity = perplexity_from(0, baseline.predictions);
  if (!baseline_) baseline_ = std::make_shared<const Baseline>(std::move(baseline));
}

Quality Evaluator::summary_of(Task task) const {
  Quality& quality = task.quality;
  const Plan& plan = quality.plan;
  const Predictions& exact = baseline_->predictions;
  task.proof.check(plan);
  quality.baseline = baseline_;
  quality.predictions.log.quantized_values = task.proof.by_layer();
  quality.quantized_values = task.proof.quantized_values();
  quality.bits_per_value = footprint(plan, task.proof.longest_run()).bits_per_value();
  quality.warnings = task.proof.warnings(plan);

  const auto kl = std::span(quality.predictions.kl).subspan(quality.judged_from);
  quality.kl_mean = mean_of(kl);
  quality.kl_interval = bootstrap_interval(kl);
  quality.kl_p99 = quantile(kl, 0.99);
  quality.kl_max = std::ranges::max(kl);
  int64_t agreements = 0;
  for (int64_t at = quality.judged_from; at < positions_; ++at) {
    agreements += std::isfinite(quality.predictions.kl[at]) &&
                  quality.predictions.choices[at][0].token == exact.choices[at][0].token;
  }
  quality.top1_agreement = static_cast<double>(agreements) / static_cast<double>(kl.size());
  quality.perplexity = std::isinf(quality.kl_max)
                           ? INFINITY
                           : perplexity_from(quality.judged_from, quality.predictions);
  quality.baseline_perplexity = perplexity_from(quality.judged_from, exact);

  const bool is_lossy =
      quality.quantized_values > 0 || std::ranges::any_of(plan.layers, &LayerPlan::rounds_operands);
  if (is_lossy && std::ranges::max(quality.predictions.kl) == 0) {
    throw std::runtime_error(
        fmt::format("{}: {} values were quantized, yet no prediction changed at all. That is no "
                    "proof of a lossless codec: "
                    "on this input the model makes no use of what the codec loses",
                    plan.name, quality.quantized_values));
  }
  return std::move(quality);
}

std::vector<SharedQuality> Evaluator::evaluate(std::span<const Plan> plans,
                                               const Progress& progress) {
  const auto known = [&](const Plan& plan) {
    const auto found = std::ranges::find(remembered_, plan, &Quality::plan);
    return found == remembered_.end() ? nullptr : *found;
  };
  std::vector<Task> tasks;
  for (auto plan = plans.begin(); plan != plans.end(); ++plan) {
    if (!known(*plan) && std::find(plans.begin(), plan, *plan) == plan)
      tasks.push_back(task_for(*plan, progress));
  }
  if (!tasks.empty()) run(tasks, progress);
  for (Task& task : tasks)
    remembered_.push_back(std::make_shared<const Quality>(summary_of(std::move(task))));

  std::vector<SharedQuality> results;
  std::ranges::transform(plans, std::back_inserter(results), known);
  while (remembered_.size() > kMostRemembered) remembered_.pop_front();
  return results;
}

}  // namespace kvlens
