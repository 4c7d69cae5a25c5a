// The requests that run the model.

#include <algorithm>

#include "core/workbench/model_runner.h"
#include "core/workbench/workbench.h"

namespace kvlens {
namespace {

bool has_same_deployment(const Tuning& a, const Tuning& b) {
  return a.goal.scope.engine_options.deployment == b.goal.scope.engine_options.deployment;
}

/// Using a tuned plan changes how the goal is spelled, but not what it asks.
bool is_same_search(const Tuning& a, const Tuning& b) {
  return a.space->option_sets() == b.space->option_sets() && a.space->keep() == b.space->keep() &&
         a.goal.budget == b.goal.budget && a.goal.context == b.goal.context &&
         a.goal.trials == b.goal.trials && a.goal.scope.engine == b.goal.scope.engine &&
         has_same_deployment(a, b);
}

bool has_same_text(const Tuning& a, const Tuning& b) {
  return a.split.held_out == b.split.held_out && a.split.trials == b.split.trials &&
         a.dtype == b.dtype;
}

}  // namespace

ModelRunner& Workbench::runner() const {
  if (!runner_) throw InputError("this needs the weights of {}; load the model", model_name_);
  return *runner_;
}

const RunInfo& Workbench::last_run() const { return runner().last_run(); }

void Workbench::release_tuner() { runner().release_tuner(); }

void Workbench::unload_model() {
  if (runner_) runner_->unload();
}

SharedQuality Workbench::quality_of(const Plan& plan, int64_t window) const {
  const int64_t limit = window > 0 ? window : shape().context;
  for (const auto& qualities : store_.all<QualityRequest>()) {
    SharedQuality known = quality_among(qualities->by_preset, plan);
    if (known && known->baseline->has_windows_of(limit)) return known;
  }
  const SharedQuality saved = opened_.results.quality_of(plan);
  // With no weights to measure again, a study shows what it has, which names its own windows.
  return saved && (saved->baseline->has_windows_of(limit) || !has_weights()) ? saved : nullptr;
}

std::optional<Qualities> Workbench::assemble(const QualityRequest& request) const {
  Qualities known{{}, request.window};
  for (const auto& [preset, plan] : request.presets) {
    known.by_preset.push_back({preset, quality_of(plan, request.window)});
    if (!known.by_preset.back().quality && plan.fit_errors.empty()) return std::nullopt;
  }
  return known;
}

Qualities Workbench::measure(const QualityRequest& request, const Progress& progress) {
  Qualities result{{}, request.window};
  std::vector<Plan> plans;
  std::vector<size_t> places;
  for (const auto& [preset, plan] : request.presets) {
    result.by_preset.push_back({preset, quality_of(plan, request.window)});
    if (result.by_preset.back().quality || !plan.fit_errors.empty()) continue;
    plans.push_back(plan);
    places.push_back(result.by_preset.size() - 1);
  }
  const std::vector<SharedQuality> measured = runner().evaluate(plans, request.window, progress);
  for (size_t i = 0; i < places.size(); ++i) result.by_preset[places[i]].quality = measured[i];
  ++revision_;
  return result;
}

PlanSensitivity Workbench::measure(const SensitivityRequest& request, const Progress& progress) {
  PlanSensitivity result = runner().sensitivity(request.plan, request.window, progress);
  ++revision_;
  return result;
}

Compared<NeedleResult> Workbench::measure(const NeedleRequest& request, const Progress& progress) {
  Compared<NeedleResult> result{presets_of(request.presets),
                                runner().find_needles(request, progress)};
  ++revision_;
  return result;
}

Answer<NeedleRequest> Workbench::latest_needles() const {
  const Answer<NeedleRequest> latest = store_.latest<NeedleRequest>();
  return latest ? latest : opened_.results.needles;
}

Compared<Replies> Workbench::measure(const RepliesRequest& request, const Progress& progress) {
  Compared<Replies> result{presets_of(request.presets),
                           runner().generate_replies(request, progress)};
  ++revision_;
  return result;
}

Answer<RepliesRequest> Workbench::latest_replies() const {
  const Answer<RepliesRequest> latest = store_.latest<RepliesRequest>();
  return latest ? latest : opened_.results.replies;
}

Answer<AdviceRequest> Workbench::advise(const AdviceRequest& request,
                                        const Advisor::Publish& publish, const Progress& progress) {
  if (Answer<AdviceRequest> known = store_.find(request)) return known;
  run(AdviceEstimateRequest{{}, request.question});  // so that a bad question fails at once
  Advice advice;
  guarded(AdviceRequest::kDeviceUse, progress, [&](const Progress& own) {
    advice = runner().advise(
        request, publish ? publish : [](const Advice&) {}, own);
  });
  ++revision_;
  return keep(request, std::move(advice));
}

Answer<AdviceRequest> Workbench::latest_advice() const {
  const Answer<AdviceRequest> latest = store_.latest<AdviceRequest>();
  return latest ? latest : opened_.results.advice;
}

Answer<TuneRequest> Workbench::tune(const TuneRequest& request, bool with_trials,
                                    const Tuner::Publish& publish, const Progress& progress) {
  // New trials would change what the surveys of other goals say.
  if (with_trials) store_.forget<TuneRequest>([](const Tuning& other) { return !other.chosen; });
  Answer<TuneRequest> state;
  const auto follow = [&](Tuning so_far) {
    watch_.check();
    so_far.dtype = last_run().dtype;
    so_far.notes = last_run().notes;
    state = note_tuning(request, so_far, with_trials);
    if (publish) publish(so_far);
  };
  guarded(TuneRequest::kDeviceUse, progress, [&](const Progress& own) {
    runner().with_tuner(request.trials, own, [&](Tuner& tuner) {
      with_trials ? tuner.tune(request.goal, follow, own) : tuner.survey(request.goal, follow, own);
    });
  });
  return state;
}

Answer<TuneRequest> Workbench::note_tuning(const TuneRequest& request, Tuning tuning,
                                           bool with_trials) {
  const std::scoped_lock lock(mutex_);
  if (tuning.stage == Tuning::Stage::ranked) {
    // After trials, a ranking by the gradients alone says less than what is known.
    if (!latest_tuning_ || !tuning.sensitivities.has_trials())
      latest_tuning_ = std::make_shared<const Tuning>(std::move(tuning));
    return latest_tuning_;
  }
  if (finished_tuning_ && has_same_text(*finished_tuning_, tuning)) {
    if (!with_trials && is_same_search(*finished_tuning_, tuning)) {
      store_.add(request, finished_tuning_);
      return latest_tuning_ = finished_tuning_;
    }
    if (tuning.built_ins.size() < finished_tuning_->built_ins.size() &&
        tuning.space->keep() == finished_tuning_->space->keep() &&
        has_same_deployment(*finished_tuning_, tuning))
      tuning.built_ins = finished_tuning_->built_ins;
  }
  latest_tuning_ = keep(request, std::move(tuning));
  if (latest_tuning_->chosen) {
    finished_tuning_ = latest_tuning_;
    ++revision_;
  }
  return latest_tuning_;
}

Answer<TuneRequest> Workbench::latest_tuning() const {
  const std::scoped_lock lock(mutex_);
  return latest_tuning_;
}

HeldOutCheck Workbench::measure(const HeldOutRequest& request, const Progress& progress) {
  HeldOutCheck check;
  runner().with_tuner(request.trials, progress, [&](Tuner& tuner) {
    check = {tuner.measure(request.plan, progress), tuner.cover(request.plan, progress)};
  });
  return check;
}

}  // namespace kvlens
