#pragma once

#include <QStatusBar>

#include "app/window/state/session.h"
#include "views/widgets.h"

namespace kvlens {

/// What is always visible: model, tokens, size and device.
class StatusBar : public QStatusBar {
  Q_OBJECT

 public:
  explicit StatusBar(Session& session);

 private:
  void show_plan();

  Session& session_;
  QLabel* model_ = named("model_status", plain_label());
  QLabel* size_ = named("size_status", plain_label());
};

}  // namespace kvlens
