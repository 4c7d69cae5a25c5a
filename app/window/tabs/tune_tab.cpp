#include "app/window/tabs/tune_tab.h"

#include <algorithm>

#include "core/workbench/deploying.h"
#include "views/wording.h"

namespace kvlens {
namespace {

constexpr int kTypingMilliseconds = 400;

SharedQuality measured_by_search(const Tuning& tuning, const Plan& plan) {
  if (!tuning.chosen) return nullptr;
  const SharedQuality chosen = quality_among(std::span(&*tuning.chosen, 1), plan);
  return chosen ? chosen : quality_among(tuning.built_ins, plan);
}

}  // namespace

TuneTab::TuneTab(Session& session) : ViewTab(session) {
  view().form().set_trial_tokens(kDefaultTokens);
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
  view().form().set_goal(saved->goal, loaded.study().compared(), loaded.study().active,
                         workbench().shape());
  view().form().set_trial_tokens(saved->split.trials.size());
}

std::optional<TuneRequest> TuneTab::read_form(TuneView::State& state) const {
  try {
    const Document& document = session().document();
    const Deployment& deployment = session().deployment();
    const GoalForm& form = view().form();
    Scope scope =
        form.scope(document.presets(), document.active(), workbench().shape(), state.warnings);
    // No engine but the plugin has such a setting.
    if (!deployment.target.follows_presets) scope.engine = deployment.target.engine;
    if (!scope.chooses_keep() && scope.mixes_freely()) scope.keep = document.preset().keep;
    if (const std::string note = plugin_fallback_note(scope, deployment, workbench().shape());
        !note.empty())
      state.warnings.push_back(note);
    scope.engine_options = session().export_choice().options;
    const Goal goal =
        goal_for(scope, form.budget(), form.trials(), deployment, workbench().shape());
    state.engine = goal.scope.engine;
    return TuneRequest{{}, goal, form.trial_settings()};
  } catch (const InputError& error) {
    state.problem = error.what();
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
  TuneView::State ignored;
  if (const std::optional<TuneRequest> request = read_form(ignored);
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
  const std::optional<TuneRequest> request = state.has_model ? read_form(state) : std::nullopt;
  if (request && !state.is_tuning)
    state.tuning = session().result(Jobs::Kind::survey, *request, search(*request, false));
  if (!state.tuning) state.tuning = workbench().latest_tuning();
  if (!state.has_model && state.tuning) state.engine = state.tuning->goal.scope.engine;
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
