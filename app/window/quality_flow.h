#pragma once

#include "app/window/workbench.h"
#include "views/results/quality_view.h"

namespace kvlens {

/// Has the model run whatever the Quality tab lacks.
class QualityFlow : public QObject {
  Q_OBJECT

 public:
  QualityFlow(Workbench& workbench, QualityView& view);

  /// For when the tab is visible. Plans that failed or were cancelled are not run again unasked.
  void refresh();

 private:
  void follow_capture();
  void measure();
  void find_needles(int64_t longest);
  void show();

  Workbench& workbench_;
  QualityView& view_;
  std::vector<Plan> attempted_;
  bool are_needles_own_ = false;  // a study's may be from another device, and are not built on
};

}  // namespace kvlens
