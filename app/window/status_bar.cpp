#include "app/window/status_bar.h"

#include "core/base/text.h"
#include "views/wording.h"

namespace kvlens {
namespace {

constexpr int kProgressSteps = 1000;
constexpr int kJobDelayMilliseconds = 150;

QString device_text(const Workbench& workbench) {
  const Compute& compute = workbench.compute();
  if (compute.cpu_reason.empty()) return workbench.device_name();
  return workbench.device_name() +
         (compute.backend->device() == Device::cpu ? ": " : "; the model runs on the CPU: ") +
         text(compute.cpu_reason);
}

}  // namespace

StatusBar::StatusBar(Workbench& workbench) : workbench_(workbench) {
  QLabel* device = named("device_status", plain_label(device_text(workbench)));
  device->setToolTip(tooltip(device->text()));
  auto* cancel = named("cancel", new QPushButton("Cancel"));
  progress_->setTextVisible(false);
  progress_->setFixedSize(120, 12);
  job_->setLayout(row_of({stage_, progress_, cancel}));
  job_->layout()->setContentsMargins(0, 0, 0, 0);
  setMinimumHeight(cancel->sizeHint().height() + 6);  // so that the window does not jump
  for (QLabel* label : {model_, size_, device, stage_}) {
    label->setWordWrap(false);
    label->setContentsMargins(6, 0, 12, 0);
  }
  for (QLabel* label : {model_, size_, device}) addWidget(label);
  addPermanentWidget(job_);
  job_->hide();
  job_delay_.setSingleShot(true);
  job_delay_.setInterval(kJobDelayMilliseconds);

  Jobs& jobs = workbench.jobs();
  connect(cancel, &QPushButton::clicked, &jobs, &Jobs::cancel_all);
  connect(&job_delay_, &QTimer::timeout, job_, &QWidget::show);
  connect(&jobs, &Jobs::state_changed, this, &StatusBar::show_job_state);
  connect(&jobs, &Jobs::progressed, this, [this](const QString& stage, qint64 done, qint64 total) {
    stage_->setText(stage);
    progress_->setMaximum(total > 0 ? kProgressSteps : 0);
    progress_->setValue(total > 0 ? static_cast<int>(done * kProgressSteps / total) : 0);
  });
  connect(&workbench, &Workbench::plans_changed, this, &StatusBar::show_plan);
}

void StatusBar::show_job_state() {
  if (workbench_.jobs().is_idle()) {
    job_delay_.stop();
    job_->hide();
    stage_->setText("Working");
    progress_->setMaximum(0);
  } else if (!job_delay_.isActive()) {
    job_delay_.start();
  }
}

void StatusBar::show_plan() {
  const Capture& capture = workbench_.capture();
  model_->setText(text(capture.shape.name) + QString(", %1 tokens").arg(capture.tokens));
  const Footprint size = footprint(workbench_.plan(), capture.tokens);
  size_->setText(QString("%1 bits a value, %2% saved (%3 instead of %4)")
                     .arg(size.bits_per_value(), 0, 'f', 2)
                     .arg(100 * size.saved(), 0, 'f', 0)
                     .arg(text(byte_size(size.bytes)), text(byte_size(size.unquantized_bytes()))));
  size_->setToolTip(
      "The encoded bytes at this length, with scales, kept tokens and ignored layers, against 16 "
      "bits a value");
}

}  // namespace kvlens
