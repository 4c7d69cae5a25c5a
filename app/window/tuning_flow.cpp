#include "app/window/tuning_flow.h"

#include "app/loaded_model.h"
#include "views/wording.h"

namespace kvlens {
namespace {

constexpr int kTypingMilliseconds = 400;

/// Using a tuned plan changes the goal's spelling, but not what it asks.
bool is_same_search(const Tuning& a, const Tuning& b) {
  return a.space->menus() == b.space->menus() && a.space->keep() == b.space->keep() &&
         a.goal.budget == b.goal.budget && a.goal.context == b.goal.context;
}

}  // namespace

TuningFlow::TuningFlow(Workbench& workbench, TuneView& view)
    : QObject(&view), workbench_(workbench), view_(view) {
  view.form().set_trial_tokens(default_tuning_tokens(workbench.compute().model_device));
  typing_.setSingleShot(true);
  typing_.setInterval(kTypingMilliseconds);
  connect(&typing_, &QTimer::timeout, this, &TuningFlow::refresh);
  connect(&view.form(), &GoalForm::changed, &typing_, qOverload<>(&QTimer::start));
  connect(&workbench, &Workbench::opened, this, &TuningFlow::follow_capture);
  connect(&workbench.jobs(), &Jobs::state_changed, this, &TuningFlow::show);
  connect(&view, &TuneView::tuning_requested, this, &TuningFlow::tune);
  connect(&view, &TuneView::preset_chosen, this, [this](const Preset& preset) {
    workbench_.document().replace(PresetText::unsaved(preset));
  });
}

void TuningFlow::follow_capture() {
  forget();
  tuning_ = workbench_.results().tuning;
  view_.ask_for_weights(workbench_.loaded_model() ? "" : text(workbench_.capture().shape.name),
                        tuning_ != nullptr);
  if (!tuning_) return;
  sensitivities_ = tuning_->sensitivities;
  view_.form().set_goal(tuning_->goal);
  view_.form().set_trial_tokens(tuning_->split.trials.size());
  tokens_ = view_.form().trial_tokens();
}

void TuningFlow::forget() {
  goal_.reset();
  problem_.clear();
  tuning_.reset();
  sensitivities_ = {};
  attempted_.reset();
  measured_.reset();
}

std::optional<Goal> TuningFlow::read_goal() {
  if (tokens_ != view_.form().trial_tokens()) {
    tokens_ = view_.form().trial_tokens();
    forget();
    workbench_.jobs().cancel(Jobs::Kind::plan_check);
  }
  try {
    return view_.form().goal(workbench_.document().preset(), workbench_.capture().shape);
  } catch (const InputError& error) {
    problem_ = QString("Pins: ") + error.what();
    return goal_ = std::nullopt;
  }
}

void TuningFlow::refresh() {
  if (!workbench_.loaded_model() || !view_.isVisible()) return show();
  if (!with_trials_ || !workbench_.jobs().is_running(Jobs::Kind::tuning)) {
    if (const std::optional<Goal> goal = read_goal(); goal && goal != goal_) search(*goal, false);
  }
  if (tuning_ && attempted_ != workbench_.plan()) measure_active();
  show();
}

void TuningFlow::tune() {
  if (!workbench_.loaded_model()) return;
  if (const std::optional<Goal> goal = read_goal()) search(*goal, true);
  show();
}

void TuningFlow::search(const Goal& goal, bool with_trials) {
  goal_ = goal;
  with_trials_ = with_trials;
  problem_.clear();
  Jobs& jobs = workbench_.jobs();
  jobs.start(
      Jobs::Kind::tuning,
      [this, &jobs, model = workbench_.loaded_model(), tokens = tokens_, goal,
       with_trials](const Progress& progress) {
        const auto publish = [&](const Tuning& so_far) {
          jobs.post(progress, [this, so_far] { take(so_far); });
        };
        try {
          Tuner& tuner = model->tuner(tokens, progress);
          with_trials ? tuner.tune(goal, publish, progress) : tuner.survey(goal, publish, progress);
          return QString();
        } catch (const InputError& error) {  // about the goal, so it is shown beside the form
          return QString(error.what());
        }
      },
      [this](const QString& problem) {
        problem_ = capitalized(problem);
        attempted_.reset();  // new trials may cover the active preset
        refresh();
      });
}

void TuningFlow::take(Tuning tuning) {
  if (tuning_ && tuning_->stage != Tuning::Stage::ranked) {
    // What is on the screen says more than these would.
    if (tuning.stage == Tuning::Stage::ranked && tuning.sensitivities.has_trials()) return;
    if (!with_trials_ && tuning_->chosen && is_same_search(*tuning_, tuning)) return;
    if (tuning.built_ins.size() < tuning_->built_ins.size() &&
        tuning.space->keep() == tuning_->space->keep())
      tuning.built_ins = tuning_->built_ins;
  }
  sensitivities_ = tuning.sensitivities;
  tuning_ = std::make_shared<const Tuning>(std::move(tuning));
  if (tuning_->chosen) workbench_.record([this](Results& results) { results.tuning = tuning_; });
  show();
}

void TuningFlow::measure_active() {
  attempted_ = workbench_.plan();
  if (!workbench_.plan().faults.empty()) return workbench_.jobs().cancel(Jobs::Kind::plan_check);
  workbench_.jobs().start(
      Jobs::Kind::plan_check,
      [model = workbench_.loaded_model(), tokens = tokens_,
       plan = workbench_.plan()](const Progress& progress) {
        Tuner& tuner = model->tuner(tokens, progress);
        SharedQuality measured = tuner.measure(plan, progress);
        return std::pair(std::move(measured), tuner.cover(plan, progress));
      },
      [this](auto result) {
        measured_ = result.first;
        // A study's trials are not the model's at hand, and say more than none.
        if (result.second.has_trials() || !sensitivities_.has_trials())
          sensitivities_ = std::move(result.second);
      });
}

SharedQuality TuningFlow::measured(const Plan& plan) const {
  if (measured_ && measured_->plan.acts_like(plan)) return measured_;
  if (!tuning_ || !tuning_->chosen) return nullptr;
  if (tuning_->chosen->quality->plan.acts_like(plan)) return tuning_->chosen->quality;
  for (const Checked& built_in : tuning_->built_ins) {
    if (built_in.quality->plan.acts_like(plan)) return built_in.quality;
  }
  return nullptr;
}

void TuningFlow::show() {
  if (!view_.isVisible() || !workbench_.has_plans()) return;
  const Jobs& jobs = workbench_.jobs();
  const Plan& plan = workbench_.plan();
  const bool is_searching = jobs.is_running(Jobs::Kind::tuning);
  view_.present(workbench_.subject(), workbench_.capture().shape,
                {.tuning = tuning_,
                 .problem = problem_,
                 .has_model = workbench_.loaded_model() != nullptr,
                 .is_surveying = is_searching && !with_trials_,
                 .is_tuning = is_searching && with_trials_,
                 .predicted_kl = sensitivities_.predicted_kl(plan),
                 .measured = measured(plan),
                 .is_measuring = jobs.is_running(Jobs::Kind::plan_check)});
}

}  // namespace kvlens
