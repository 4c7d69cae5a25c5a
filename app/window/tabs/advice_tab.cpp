#include "app/window/tabs/advice_tab.h"

#include <algorithm>

#include "core/deploy/engines/served.h"
#include "core/plan/preset/preset_library.h"
#include "core/workbench/deploying.h"
#include "core/workbench/whole_study.h"
#include "views/wording.h"

namespace kvlens {

AdviceTab::AdviceTab(Session& session) : ViewTab(session) {
  connect(&view().form(), &AdviceForm::changed, this, &Tab::changed);
  connect(&view(), &AdviceView::weights_requested, this, &Tab::weights_requested);
  connect(&view(), &AdviceView::advice_requested, this,
          [this] { workbench().has_weights() ? advise() : emit weights_requested(); });
  connect(&view(), &AdviceView::config_requested, this, [this] {
    emit export_requested(config_request(shown_->candidates[shown_->recommended.value()]));
  });
  connect(&view(), &AdviceView::plugin_config_requested, this,
          [this] { emit export_requested(config_request(shown_->plugin.value())); });
  connect(&view(), &AdviceView::comparison_requested, this, &AdviceTab::compare);
  connect(&view(), &AdviceView::report_requested, this,
          [this] { emit command_requested("report"); });
  connect(&session, &Session::plans_changed, this, &AdviceTab::follow_presets);
}

void AdviceTab::follow(const Loaded& /*loaded*/) {
  running_.reset();
  refusal_.reset();
  AdviceForm& form = view().form();
  // At home, the question is what fits. On a server, it is how much more.
  const bool is_gguf = !workbench().shape().gguf.empty();
  if (std::exchange(was_gguf_, is_gguf) != is_gguf)
    form.set_goal(is_gguf ? AdviceGoal() : AdviceGoal{2});
  const Answer<AdviceRequest> saved = workbench().latest_advice();
  if (!saved) return;
  const std::vector<Preset> presets = session().document().presets();
  const auto today = std::ranges::find(presets, saved->question.today);
  form.set_goal(saved->question.goal);
  offered_ = session().document().ids();
  form.offer_presets(session().document().labels());
  form.set_today(today == presets.end() ? std::nullopt
                                        : std::optional<int>(today - presets.begin()));
  server_ = session().choice().server;
}

void AdviceTab::follow_presets() {
  const Document& document = session().document();
  AdviceForm& form = view().form();
  const std::vector<int> before = std::exchange(offered_, document.ids());
  std::optional<int> today = form.today();
  // With as many presets as before, one was at most replaced where it stood.
  if (today && before.size() != offered_.size()) {
    const auto found = std::ranges::find(offered_, before[*today]);
    today = found == offered_.end() ? std::nullopt : std::optional<int>(found - offered_.begin());
  }
  form.offer_presets(document.labels());
  form.set_today(today);
  if (server_ == session().choice().server || !document.foreign_source()) return;
  server_ = session().choice().server;
  if (server_) form.set_today(document.active());
}

AdviceRequest AdviceTab::request() const {
  const AdviceForm& form = view().form();
  const std::optional<int> today = form.today();
  return {{},
          advice_question(
              form.goal(), today ? session().document().preset(*today) : *find_builtin("none"),
              session().export_choice().options, session().deployment(), workbench().shape()),
          form.tokens()};
}

ExportRequest AdviceTab::config_request(const Candidate& best) const {
  const AdviceQuestion& question = shown_->question;
  const Engine* own = engine_of(best.plan);
  const Engine& engine = own != nullptr ? *own : question.engine();
  ExportOptions options = export_options(question.options, engine, session().choice(),
                                         question.deployment(), workbench().served_name(engine));
  if (const std::optional<int> today = view().form().today())
    options.source = session().document().foreign_source(*today);
  return {{best.preset, best.plan}, &engine, std::move(options), {}};
}

void AdviceTab::advise() {
  if (!workbench().has_weights()) return;
  running_ = request();
  so_far_ = nullptr;
  session().start(Jobs::Kind::advice, [this, &jobs = session().jobs(), asked = *running_](
                                          Workbench& workbench, const Progress& progress) {
    const auto publish = [&](const Advice& advice) {
      jobs.post(progress, [this, known = std::make_shared<const Advice>(advice)] {
        so_far_ = known;
        emit changed();
      });
    };
    workbench.advise(asked, publish, progress);
  });
  emit changed();
}

Answer<AdviceRequest> AdviceTab::advice_for(const AdviceRequest& asked, AdviceView::State& state) {
  Answer<AdviceRequest> known = workbench().find(asked);
  state.is_current = known != nullptr;
  if (known) return known;
  if (state.is_running && so_far_) return so_far_;
  // With no weights to measure again, a study shows what it has, which names its own goal.
  known = workbench().latest_advice();
  if (known && !state.is_running &&
      (known->question == asked.question || !workbench().has_weights()))
    return known;
  if (refusal_ && refusal_->first == asked.question) {
    state.problem = refusal_->second;
    return nullptr;
  }
  const AdviceEstimateRequest estimate{{}, asked.question};
  return session().result(
      Jobs::Kind::estimate, estimate,
      [this, &jobs = session().jobs(), estimate](Workbench& workbench, const Progress& progress) {
        try {
          workbench.run(estimate, progress);
        } catch (const InputError& error) {
          jobs.post(progress, [this, estimate, problem = capitalized(error.what()) + "."] {
            refusal_ = {estimate.question, problem};
          });
        }
      });
}

Tab::State AdviceTab::refresh() {
  const AdviceRequest asked = request();
  if (running_ != asked) session().drop(Jobs::Kind::advice);
  const std::optional<Origin>& origin = workbench().opened().origin;
  AdviceView::State state{
      .has_weights = workbench().has_weights(),
      .has_own_text = origin && !origin->request.is_built_in(),
      .is_running = running_ == asked && session().jobs().is_running(Jobs::Kind::advice)};
  state.advice = advice_for(asked, state);
  if (!state.advice && state.problem.isEmpty()) return State::waiting;
  shown_ = state.advice;
  if (shown_ && shown_->recommended) {
    const ExportRequest config = config_request(shown_->candidates[*shown_->recommended]);
    state.config =
        session().result(Jobs::Kind::advice_preview,
                         PreviewRequest{{}, config.subject.preset, config.engine, config.options});
  }
  view().present(session().subject(), state);
  return State::live;
}

void AdviceTab::compare() {
  Document& document = session().document();
  std::vector<Preset> advised = advised_presets(*shown_);
  const std::optional<int> today = view().form().today();
  // The unquantized cache has no error to compare.
  std::erase(advised, *find_builtin("none"));
  const auto place_of = [&](const Preset& preset) {
    const std::vector<Preset> all = document.presets();
    return static_cast<int>(std::ranges::find(all, preset) - all.begin());
  };
  document.history().beginMacro("Compare the advised plans");
  for (const Preset& preset : advised) {
    if (place_of(preset) < document.count()) continue;
    for (int i = 0; i < document.count() && document.count() == kMaxCompared; ++i) {
      if (i != today && std::ranges::count(advised, document.preset(i)) == 0) document.activate(i);
    }
    document.add_or_replace(PresetText::unsaved(preset));
  }
  document.history().endMacro();
  if (!advised.empty() && place_of(advised.front()) < document.count())
    document.activate(place_of(advised.front()));
  emit command_requested("show_compare");
}

}  // namespace kvlens
