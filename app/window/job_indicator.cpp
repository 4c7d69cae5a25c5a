#include "app/window/job_indicator.h"

namespace kvlens {
namespace {

constexpr int kProgressSteps = 1000;
constexpr int kDelayMilliseconds = 150;

}  // namespace

JobIndicator::JobIndicator(Jobs& jobs) {
  auto* cancel = named("cancel", new QPushButton("Cancel"));
  stage_->setWordWrap(false);
  progress_->setTextVisible(false);
  progress_->setFixedSize(160, 12);
  content_->setLayout(row_of({stage_, progress_, cancel}));
  setLayout(row_of({nullptr, content_}));
  for (QLayout* row : {layout(), content_->layout()}) row->setContentsMargins(0, 0, 0, 0);
  setSizePolicy(QSizePolicy::Expanding, QSizePolicy::Fixed);
  setFixedHeight(cancel->sizeHint().height());  // so that the window does not jump
  delay_.setSingleShot(true);
  delay_.setInterval(kDelayMilliseconds);
  show_state(true);

  connect(cancel, &QPushButton::clicked, &jobs, &Jobs::cancel_all);
  connect(&delay_, &QTimer::timeout, content_, &QWidget::show);
  connect(&jobs, &Jobs::state_changed, this, [this, &jobs] { show_state(!jobs.is_busy()); });
  connect(&jobs, &Jobs::progressed, this, [this](const QString& stage, qint64 done, qint64 total) {
    stage_->setText(stage);
    progress_->setMaximum(total > 0 ? kProgressSteps : 0);
    progress_->setValue(total > 0 ? static_cast<int>(done * kProgressSteps / total) : 0);
  });
}

void JobIndicator::show_state(bool idle) {
  if (idle) {
    delay_.stop();
    content_->hide();
    stage_->setText("Working");
    progress_->setMaximum(0);
  } else if (!delay_.isActive()) {
    delay_.start();
  }
}

}  // namespace kvlens
