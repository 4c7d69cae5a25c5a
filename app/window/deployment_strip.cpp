#include "app/window/deployment_strip.h"

#include "views/wording.h"

namespace kvlens {
namespace {

/// Most figures come sooner, and dimming for those would only flicker.
constexpr int kDimmingMilliseconds = 200;

}  // namespace

DeploymentStrip::DeploymentStrip(Session& session) : session_(session) {
  auto* page = new QWidget;
  auto* column = new QVBoxLayout(page);
  column->setContentsMargins(6, 0, 4, 0);
  column->setSpacing(3);
  column->addWidget(bar_);
  column->addWidget(capacity_);
  // Or a toolbar that is too narrow would hide all of it.
  page->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
  addWidget(page);
  setObjectName("deployment");
  setMovable(false);
  toggleViewAction()->setVisible(false);
  enable_if(this, false, kNothingIsOpen);

  set_disabled_reason(capacity_, "These figures are outdated until the new estimate is ready.");
  dimming_.setSingleShot(true);
  dimming_.setInterval(kDimmingMilliseconds);
  connect(&dimming_, &QTimer::timeout, capacity_, [this] { capacity_->setEnabled(false); });
  connect(bar_, &DeploymentBar::edit_requested, &session, &Session::choose_deployment);
  connect(capacity_, &CapacityLine::gpus_requested, this, [&session](int count) {
    DeploymentChoice choice = session.choice();
    choice.sizes.gpus = count;
    session.choose_deployment(choice, "Change the number of GPUs");
  });
  for (const auto signal : {&Session::plans_changed, &Session::export_chosen})
    connect(&session, signal, this, &DeploymentStrip::refresh);
}

void DeploymentStrip::refresh() {
  if (!session_.has_plans()) return;
  setEnabled(true);
  bar_->present(session_.choice(), session_.deployment(), session_.shape(),
                engine_of(session_.plan()));
  if (!dimming_.isActive()) dimming_.start();
  session_.jobs().start(
      Jobs::Kind::capacity,
      [workbench = session_.workbench(), preset = session_.document().preset(),
       deployment = session_.deployment(),
       options = session_.export_choice().options](const Progress&) {
        return serving_summary(preset, workbench->shape(), deployment, options);
      },
      [this](const ServingSummary& summary) {
        dimming_.stop();
        capacity_->setEnabled(true);
        bar_->present_weights(summary.weight_bytes);
        capacity_->present(session_.document().active(), summary);
      });
}

}  // namespace kvlens
