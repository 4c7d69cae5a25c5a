#include "app/window/tabs/tune_tab.h"

#include <algorithm>

#include "views/wording.h"

namespace kvlens {
namespace {

constexpr int kTypingMilliseconds = 400;

SharedQuality measured_by_search(const Tuning& tuning, const Plan& plan) {
  if (!tuning.chosen) return nullptr;
  if (tuning.chosen->quality->plan.acts_like(plan)) return tuning.chosen->quality;
  for (const MeasuredPlan& built_in : tuning.built_ins) {
    if (built_in.quality->plan.acts_like(plan)) return built_in.quality;
  }
  return nullptr;
}

}  // namespace

TuneTab::TuneTab(Session& session) : ViewTab(session) {
  view().form().set_trial_tokens(default_tuning_tokens(session.compute().model_device()));
  typing_.setSingleShot(true);
  typing_.setInterval(kTypingMilliseconds);
  connect(&typing_, &QTimer::timeout, this, &Tab::changed);
  connect(&view().form(), &GoalForm::changed, &typing_, qOverload<>(&QTimer::start));
  connect(&session, &Session::export_chosen, &typing_, qOverload<>(&QTimer::start));
  connect(&view(), &ModelView::weights_requested, this, &Tab::weights_requested);
  connect(&view(), &TuneView::tuning_requested, this, &TuneTab::tune);
  connect(&view(), &TuneView::preset_chosen, this, [&session](const Preset& preset) {
    session.document().replace(PresetText::unsaved(preset));
  });
}

void TuneTab::follow(const Loaded& loaded) {
  refusal_.reset();
  const Answer<TuneRequest> saved = workbench().latest_tuning();
  view().ask_for_weights(workbench().has_weights() ? "" : text(workbench().shape().name),
                         saved != nullptr);
  if (!saved) return;
  view().form().set_goal(saved->goal, loaded.study().compared(), workbench().shape());
  view().form().set_trial_tokens(saved->split.trials.size());
}

std::optional<TuneRequest> TuneTab::read_form(QString& problem) const {
  try {
    const Document& document = session().document();
    TuneRequest request =
        view().form().request(document.presets(), document.active(), workbench().shape());
    if (request.goal.scope.engine == session().export_choice().engine)
      request.goal.scope.engine_options = session().export_choice().options;
    return request;
  } catch (const InputError& error) {
    problem = error.what();
    return std::nullopt;
  }
}

Session::Work TuneTab::search(const TuneRequest& request, bool with_trials) {
  return [this, &jobs = session().jobs(), request, with_trials](Workbench& workbench,
                                                                const Progress& progress) {
    const auto publish = [&](const Tuning&) {
      jobs.post(progress, [this] { emit session().answered(); });
    };
    try {
      workbench.tune(request, with_trials, publish, progress);
    } catch (const InputError& error) {
      jobs.post(progress, [this, request, problem = capitalized(error.what())] {
        refusal_ = {request, problem};
      });
    }
  };
}

void TuneTab::tune() {
  QString problem;
  if (const std::optional<TuneRequest> request = read_form(problem);
      request && workbench().has_weights()) {
    refusal_.reset();
    session().hold(Jobs::Kind::survey, *request);  // the search starts with it
    session().start(Jobs::Kind::tuning, search(*request, true));
  }
  emit changed();
}

Tab::State TuneTab::refresh() {
  const Jobs& jobs = session().jobs();
  TuneView::State state{.has_model = workbench().has_weights(),
                        .is_tuning = jobs.is_running(Jobs::Kind::tuning)};
  const std::optional<TuneRequest> request =
      state.has_model ? read_form(state.problem) : std::nullopt;
  if (request && !state.is_tuning)
    state.tuning = session().result(Jobs::Kind::survey, *request, search(*request, false));
  if (!state.tuning) state.tuning = workbench().latest_tuning();
  if (request && refusal_ && refusal_->first == *request) state.problem = refusal_->second;
  if (state.tuning) show_active_preset(state, view().form().trial_settings());
  state.is_surveying = jobs.is_running(Jobs::Kind::survey);
  state.is_measuring = jobs.is_running(Jobs::Kind::plan_check);
  view().present(session().subject(), workbench().shape(), std::move(state));
  return State::live;
}

void TuneTab::show_active_preset(TuneView::State& state, const TrialSettings& trials) {
  const Plan& plan = session().plan();
  const Sensitivities& known = state.tuning->sensitivities;
  state.predicted_kl = known.predicted_kl(plan);
  state.measured = measured_by_search(*state.tuning, plan);
  if (!state.has_model || state.is_tuning) return;
  const auto tried = std::ranges::count_if(
      known.entries, [](const auto& entry) { return entry.second.kl.has_value(); });
  if (const auto check = session().result(
          Jobs::Kind::plan_check, HeldOutRequest{{}, plan, trials, static_cast<size_t>(tried)}))
    state.measured = check->quality;
  // It covers the ignored layers too, so checking one is predicted at once.
  if (const auto covered = workbench().latest<HeldOutRequest>(); covered && !state.predicted_kl)
    state.predicted_kl = covered->sensitivities.predicted_kl(plan);
}

}  // namespace kvlens
