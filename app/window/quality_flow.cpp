#include "app/window/quality_flow.h"

#include "app/loaded_model.h"
#include "views/wording.h"

namespace kvlens {

QualityFlow::QualityFlow(Workbench& workbench, QualityView& view)
    : QObject(&view), workbench_(workbench), view_(view) {
  connect(&workbench, &Workbench::opened, this, &QualityFlow::follow_capture);
  connect(&workbench.jobs(), &Jobs::state_changed, this, &QualityFlow::show);
  connect(&view, &QualityView::measuring_requested, this, &QualityFlow::measure);
  connect(&view.needles(), &NeedlePanel::run_requested, this, &QualityFlow::find_needles);
}

void QualityFlow::follow_capture() {
  attempted_.clear();
  are_needles_own_ = false;
  const ModelShape& shape = workbench_.capture().shape;
  const Results& saved = workbench_.results();
  view_.ask_for_weights(workbench_.loaded_model() ? "" : text(shape.name),
                        !saved.qualities.empty() || saved.needles);
  view_.needles().set_lengths(default_needle_length(shape, workbench_.compute().model_device),
                              shape.context);
}

void QualityFlow::refresh() {
  if (workbench_.loaded_model() && attempted_ != workbench_.plans()) measure();
  show();
}

void QualityFlow::measure() {
  if (!workbench_.loaded_model()) return emit view_.weights_requested();
  attempted_ = workbench_.plans();
  std::vector<Plan> plans;
  std::vector<Preset> presets;
  for (int i = 0; i < std::ssize(attempted_); ++i) {
    if (!attempted_[i].faults.empty() || workbench_.results().quality_of(attempted_[i])) continue;
    plans.push_back(attempted_[i]);
    presets.push_back(workbench_.document().preset(i));
  }
  if (plans.empty()) return workbench_.jobs().cancel(Jobs::Kind::quality);
  workbench_.jobs().start(
      Jobs::Kind::quality,
      [model = workbench_.loaded_model(), plans](const Progress& progress) {
        return model->evaluator(progress).evaluate(plans, progress);
      },
      [this, presets](const std::vector<SharedQuality>& qualities) {
        workbench_.record([&](Results& results) {
          // Those in use become the latest, so that they are not the ones to make room.
          for (int i = 0; i < workbench_.document().count(); ++i) {
            if (const SharedQuality known = results.quality_of(workbench_.plans()[i]))
              results.add(workbench_.document().preset(i), known);
          }
          for (size_t i = 0; i < presets.size(); ++i) results.add(presets[i], qualities[i]);
        });
      });
}

void QualityFlow::find_needles(int64_t longest) {
  if (!workbench_.loaded_model()) return emit view_.weights_requested();
  workbench_.jobs().start(
      Jobs::Kind::needle,
      [model = workbench_.loaded_model(), presets = workbench_.document().presets(),
       plans = workbench_.plans(), earlier = workbench_.results().needles,
       is_own = are_needles_own_, longest](const Progress& progress) {
        return std::make_shared<const Compared<NeedleResult>>(Compared<NeedleResult>{
            presets,
            model->find_needles(longest, plans, is_own ? &earlier->result : nullptr, progress)});
      },
      [this](const auto& needles) {
        are_needles_own_ = true;
        workbench_.record([&](Results& results) { results.needles = needles; });
      });
}

void QualityFlow::show() {
  if (!view_.isVisible() || !workbench_.has_plans()) return;
  const Results& results = workbench_.results();
  std::vector<SharedQuality> qualities;
  for (const Plan& plan : workbench_.plans()) qualities.push_back(results.quality_of(plan));
  const Jobs& jobs = workbench_.jobs();
  view_.present(workbench_.subject(), std::move(qualities), jobs.is_running(Jobs::Kind::quality));

  const bool is_running = jobs.is_running(Jobs::Kind::needle);
  if (!results.needles) return view_.needles().present(nullptr, {}, false, is_running);
  const auto scores = std::span(results.needles->result.scores).subspan(1);
  const bool is_current =
      std::ranges::equal(scores, workbench_.plans(), &Plan::acts_like, &NeedleScore::plan);
  QStringList labels;
  for (const NeedleScore& score : scores)
    labels << letter_of(static_cast<int>(labels.size())) + " · " + text(score.plan.name);
  view_.needles().present({results.needles, &results.needles->result},
                          is_current ? workbench_.document().labels() : labels, !is_current,
                          is_running);
}

}  // namespace kvlens
