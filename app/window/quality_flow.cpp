#include "app/window/quality_flow.h"

#include "app/window/loaded_model.h"
#include "views/wording.h"

namespace kvlens {

QualityFlow::QualityFlow(Workbench& workbench, QualityView& view)
    : QObject(&view), workbench_(workbench), view_(view) {
  connect(&workbench, &Workbench::capture_opened, this, &QualityFlow::forget);
  connect(&workbench.jobs(), &Jobs::state_changed, this, &QualityFlow::show);
  connect(&view, &QualityView::measuring_requested, this, &QualityFlow::measure);
  connect(&view.needles(), &NeedlePanel::run_requested, this, &QualityFlow::find_needles);
}

void QualityFlow::forget() {
  qualities_.clear();
  attempted_.clear();
  needles_.reset();
  const ModelShape& shape = workbench_.capture().shape;
  view_.ask_for_weights(workbench_.loaded_model() ? "" : text(shape.name));
  view_.needles().set_lengths(default_needle_length(shape, workbench_.compute().model_device),
                              shape.context);
}

SharedQuality QualityFlow::known(const Plan& plan) const {
  const auto found = std::ranges::find(qualities_, plan, &Quality::plan);
  return found == qualities_.end() ? nullptr : *found;
}

void QualityFlow::refresh() {
  if (workbench_.loaded_model() && attempted_ != workbench_.plans()) measure();
  show();
}

void QualityFlow::measure() {
  attempted_ = workbench_.plans();
  std::vector<Plan> plans;
  std::ranges::copy_if(attempted_, std::back_inserter(plans),
                       [](const Plan& plan) { return plan.faults.empty(); });
  if (std::ranges::all_of(plans, [this](const Plan& plan) { return known(plan) != nullptr; }))
    return workbench_.jobs().cancel(Jobs::Kind::quality);
  workbench_.jobs().start(
      Jobs::Kind::quality,
      [model = workbench_.loaded_model(), plans](const Progress& progress) {
        return model->evaluator(progress).evaluate(plans, progress);
      },
      [this](std::vector<SharedQuality> results) { qualities_ = std::move(results); });
}

void QualityFlow::find_needles(int64_t longest) {
  workbench_.jobs().start(
      Jobs::Kind::needle,
      [model = workbench_.loaded_model(), plans = workbench_.plans(), earlier = needles_,
       longest](const Progress& progress) {
        return std::make_shared<const NeedleResult>(
            model->find_needles(longest, plans, earlier.get(), progress));
      },
      [this, plans = workbench_.plans(),
       labels = workbench_.document().labels()](std::shared_ptr<const NeedleResult> result) {
        needles_ = std::move(result);
        needle_plans_ = plans;
        needle_labels_ = labels;
      });
}

void QualityFlow::show() {
  if (!view_.isVisible() || !workbench_.loaded_model() || !workbench_.has_plans()) return;
  std::vector<SharedQuality> results;
  for (const Plan& plan : workbench_.plans()) results.push_back(known(plan));
  const Jobs& jobs = workbench_.jobs();
  view_.present(workbench_.subject(), std::move(results), jobs.is_running(Jobs::Kind::quality));
  view_.needles().present(needles_, needle_labels_, needle_plans_ != workbench_.plans(),
                          jobs.is_running(Jobs::Kind::needle));
}

}  // namespace kvlens
