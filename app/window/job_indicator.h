#pragma once

#include <QProgressBar>
#include <QTimer>

#include "app/window/state/jobs.h"
#include "views/widgets.h"

namespace kvlens {

/// The running job with Cancel. It appears only for work that takes a noticeable time.
class JobIndicator : public QWidget {
  Q_OBJECT

 public:
  explicit JobIndicator(Jobs& jobs);

 private:
  void show_state(bool idle);

  QWidget* content_ = new QWidget;
  QLabel* stage_ = plain_label();
  QProgressBar* progress_ = new QProgressBar;
  QTimer delay_;
};

}  // namespace kvlens
