#include "app/window/tabs/latency_tab.h"

#include <QTabBar>

namespace kvlens {

LatencyTab::LatencyTab(Session& session)
    : Tab(session), estimated_(new EstimateView(session.device_name())) {
  pages_->setDocumentMode(true);
  pages_->addTab(measured_, "Measured");
  pages_->addTab(estimated_, "Estimated for any GPU");
  connect(pages_, &QTabWidget::currentChanged, this, &Tab::changed);
  connect(measured_, &LatencyView::request_changed, this, &Tab::changed);
  connect(&estimated_->form(), &DeploymentForm::changed, this, [this, &session] {
    session.plan_for(estimated_->form().deployment().context);
    emit changed();
  });
  connect(measured_, &LatencyView::remeasure_requested, this, [this, &session] {
    const Device before = workbench().timing_start().first;
    session.drop(Jobs::Kind::view);
    workbench().forget_timings();
    if (workbench().timing_start().first != before) offer_workloads();
    emit changed();
  });
}

void LatencyTab::offer_workloads() {
  const auto [device, workloads] = workbench().timing_start();
  measured_->offer(device, workloads);
}

void LatencyTab::follow(const Loaded& loaded) {
  estimated_->form().set_model(workbench().shape());
  session().plan_for(estimated_->form().deployment().context);
  offer_workloads();
  if (!workbench().has_text()) {
    pages_->setCurrentWidget(estimated_);
  } else if (loaded.study().results.latency) {
    pages_->setCurrentWidget(measured_);
  }
}

int LatencyTab::controls_height() const {
  // While a large batch is being timed, a smaller one can still be chosen.
  return pages_->tabBar()->height() + 2 +
         (estimates() ? estimated_->form().geometry().bottom() : measured_->end_of_controls());
}

Tab::State LatencyTab::refresh() {
  const std::vector<ResolvedPreset>& presets = session().presets();
  if (estimates()) {
    const auto curves = session().result(
        Jobs::Kind::view,
        EstimateCurvesRequest{{}, presets_of(presets), estimated_->form().deployment()});
    if (curves) estimated_->present(session().subject(), *curves);
    return curves ? State::current : State::waiting;
  }
  const auto timed =
      session().result(Jobs::Kind::view, TimingRequest{{}, presets, measured_->request()});
  if (timed) measured_->present(session().subject(), plans_of(presets), timed->result);
  return timed ? State::current : State::waiting;
}

}  // namespace kvlens
