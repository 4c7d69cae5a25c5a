#include "app/window/tabs/quality_tab.h"

#include "app/window/tabs/tested_labels.h"
#include "core/workbench/deploying.h"
#include "views/wording.h"

namespace kvlens {

QualityTab::QualityTab(Session& session) : ViewTab(session) {
  connect(&view(), &ModelView::weights_requested, this, &Tab::weights_requested);
  connect(&view(), &QualityView::limit_changed, this, &Tab::changed);
  connect(&view(), &QualityView::measuring_requested, this, [this, &session] {
    workbench().has_weights() ? session.retry() : emit weights_requested();
  });
  connect(&view().needles(), &NeedlePanel::run_requested, this, &QualityTab::find_needles);
}

void QualityTab::follow(const Loaded& loaded) {
  const ModelShape& shape = workbench().shape();
  const Results& saved = loaded.study().results;
  view().ask_for_weights(workbench().has_weights() ? "" : text(shape.name),
                         !saved.qualities.empty() || saved.needles);
  view().needles().form().offer(default_needle_length(shape, session().compute().model_device()));
}

Tab::State QualityTab::refresh() {
  const QualityRequest request{
      {}, session().presets(), quality_window(session().deployment(), workbench().shape())};
  if (workbench().has_weights()) session().result(Jobs::Kind::quality, request);
  std::vector<SharedQuality> qualities;
  qualities.reserve(request.presets.size());
  for (const ResolvedPreset& preset : request.presets)
    qualities.push_back(workbench().quality_of(preset.plan, request.window));
  view().present(session().subject(), workbench().shape(), std::move(qualities),
                 session().jobs().is_running(Jobs::Kind::quality));
  show_needles();
  return State::live;
}

std::optional<NeedleRequest> QualityTab::needle_request(QString& problem) const {
  try {
    return NeedleRequest{{}, session().presets(), view().needles().form().grid()};
  } catch (const InputError& error) {
    problem = error.what();
    return std::nullopt;
  }
}

void QualityTab::find_needles() {
  if (!workbench().has_weights()) return emit weights_requested();
  QString problem;
  const std::optional<NeedleRequest> request = needle_request(problem);
  if (!request) return emit session().jobs().failed(problem, true);
  session().start(Jobs::Kind::needle,
                  [request = *request](Workbench& workbench, const Progress& progress) {
                    workbench.run(request, progress);
                  });
}

void QualityTab::show_needles() {
  const bool is_running = session().jobs().is_running(Jobs::Kind::needle);
  QString problem;
  const std::optional<NeedleRequest> request = needle_request(problem);
  Answer<NeedleRequest> needles = request ? workbench().find(*request) : nullptr;
  if (!needles) needles = workbench().latest_needles();
  if (!needles) return view().needles().present(nullptr, {}, false, is_running);
  const TestedLabels tested(session(), needles->result.scores, needles->presets);
  view().needles().present({needles, &needles->result}, tested.labels, tested.is_outdated,
                           is_running);
}

}  // namespace kvlens
