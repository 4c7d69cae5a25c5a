#pragma once

#include <QProgressBar>
#include <QStatusBar>
#include <QTimer>

#include "app/window/workbench.h"
#include "views/widgets.h"

namespace kvlens {

/// What is always visible: model, tokens, device, size, and the running job with Cancel.
class StatusBar : public QStatusBar {
  Q_OBJECT

 public:
  explicit StatusBar(Workbench& workbench);

 private:
  void show_plan();
  void show_job_state();

  Workbench& workbench_;
  QLabel* model_ = named("model_status", plain_label());
  QLabel* size_ = named("size_status", plain_label());
  QWidget* job_ = new QWidget;
  QLabel* stage_ = plain_label();
  QProgressBar* progress_ = new QProgressBar;
  QTimer job_delay_;
};

}  // namespace kvlens
