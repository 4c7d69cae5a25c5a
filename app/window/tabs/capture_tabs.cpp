#include "app/window/tabs/capture_tabs.h"

#include "views/wording.h"

namespace kvlens {
namespace {

/// A study's errors were not measured here.
Subject as_measured(Subject subject, std::span<const Analysis> analyses) {
  QStringList devices;
  for (const Analysis& analysis : analyses) devices << text(analysis.device);
  devices.removeDuplicates();
  subject.device = devices.join(" and ");
  return subject;
}

HeadChoice selected_head(const Session& session) { return {session.plan(), session.selection()}; }

}  // namespace

ErrorTab::ErrorTab(Session& session) : ViewTab(session) {
  connect(&view(), &ErrorView::explanation_requested, this,
          [this] { emit command_requested("show_head"); });
  connect(&view(), &ErrorView::editing_requested, this,
          [this] { emit command_requested("edit_head"); });
}

Tab::State ErrorTab::refresh() {
  const Subject subject = session().subject();
  const Answer<ErrorRequest> errors = session().errors(subject.active);
  if (!errors) return State::waiting;
  if (const std::tuple now(errors, subject.selection, subject.labels, subject.active);
      std::exchange(map_drawn_from_, now) != now)
    view().present(as_measured(subject, std::span(errors.get(), 1)), *errors);
  if (!workbench().has_tensors()) {
    view().present_no_head();
    return State::current;
  }
  const auto head =
      session().result(Jobs::Kind::view, HeadErrorRequest{{}, selected_head(session())});
  if (!head) return State::waiting;
  view().present_head(subject, *head);
  return State::current;
}

HeadTab::HeadTab(Session& session) : ViewTab(session) {
  connect(&view(), &HeadView::cure_chosen, this, [&session](const Cure& cure) {
    Document& document = session.document();
    const Focus focus = session.subject().focus();
    document.edit(
        cure.applied_to(document.preset(), session.shape(), focus.selection.slot, focus.kv_head()),
        text(cure.title), false);
  });
}

Tab::State HeadTab::refresh() {
  const Subject subject = session().subject();
  const Selection& at = subject.selection;
  const auto found = session().result(
      Jobs::Kind::view,
      DiagnosisRequest{{}, subject.plan, at.slot, at.head, subject.deployment.context});
  view().set_waiting(found == nullptr);
  if (!found) return State::waiting;
  view().present(subject, *found);
  return State::current;
}

CompareTab::CompareTab(Session& session) : ViewTab(session) {
  connect(&view(), &CompareView::dequantized_toggled, this, [this, &session] {
    if (!session.dequantized_file().isEmpty()) return session.compare_dequantized({});
    emit command_requested("compare_dequantized");
  });
}

Tab::State CompareTab::refresh() {
  std::vector<Analysis> analyses;
  for (int preset = 0; preset < std::ssize(session().presets()); ++preset) {
    const Answer<ErrorRequest> errors = session().errors(preset);
    if (!errors) return State::waiting;
    analyses.push_back(*errors);
  }
  Subject subject = as_measured(session().subject(), analyses);
  const QString& file = session().dequantized_file();
  view().offer_dequantized(workbench().has_tensors(), !file.isEmpty());
  if (!file.isEmpty()) {
    const auto outside =
        session().result(Jobs::Kind::dequantized, DequantizedRequest{{}, file.toStdString()});
    if (!outside) return State::waiting;
    subject.labels << letter_of(static_cast<int>(analyses.size())) + " · " +
                          text(outside->plan.name);
    analyses.push_back(*outside);
  }
  if (!workbench().has_tensors()) {
    view().present(subject, std::move(analyses), std::nullopt, {});
    return State::current;
  }
  const auto weights = session().result(
      Jobs::Kind::view, AttentionRequest{{}, plans_of(session().presets()), subject.selection});
  if (!weights) return State::waiting;
  const CapturedLayer& layer = workbench().capture().layers[subject.selection.slot];
  std::vector<int64_t> query_tokens = layer.query_positions;
  for (int64_t& token : query_tokens) token += layer.first_token;
  view().present(subject, std::move(analyses), *weights, query_tokens);
  return State::current;
}

Tab::State CodebookTab::refresh() {
  const auto usage =
      session().result(Jobs::Kind::view, CodeUsageRequest{{}, selected_head(session())});
  if (!usage) return State::waiting;
  view().present(session().subject(), *usage);
  return State::current;
}

Tab::State RotationTab::refresh() {
  const Subject subject = session().subject();
  if (!subject.focus().codec().is_lossy()) {
    view().present_nothing(subject);
    return State::current;
  }
  const auto rotation =
      session().result(Jobs::Kind::view, RotationRequest{{}, selected_head(session())});
  if (!rotation) return State::waiting;
  view().present(subject, rotation->first, rotation->second);
  return State::current;
}

ScalesTab::ScalesTab(Session& session) : ViewTab(session) {
  connect(&view(), &ScalesView::calibration_requested, this,
          [this] { emit command_requested("calibrate_action"); });
  connect(&view(), &ScalesView::loading_requested, this,
          [this] { emit command_requested("load_scales_action"); });
  connect(&view(), &ScalesView::forgetting_requested, &session, &Session::forget_calibration);
  connect(&view(), &ScalesView::run_changed, this, [this, &session] {
    session.set_calibration_run({view().tokens(), view().dtype()});
  });
}

Tab::State ScalesTab::refresh() {
  const Subject subject = session().subject();
  const Answer<ErrorRequest> errors = session().errors(subject.active);
  if (!errors && subject.plan.fit_errors.empty()) return State::waiting;
  view().present(as_measured(subject, std::span(errors.get(), errors ? 1 : 0)), errors.get(),
                 !session().document().preset().calibrations.empty());
  return State::current;
}

}  // namespace kvlens
