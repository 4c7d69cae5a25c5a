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
  void forget();
  SharedQuality known(const Plan& plan) const;
  void measure();
  void find_needles(int64_t longest);
  void show();

  Workbench& workbench_;
  QualityView& view_;
  std::vector<SharedQuality> qualities_;
  std::vector<Plan> attempted_;
  std::shared_ptr<const NeedleResult> needles_;
  std::vector<Plan> needle_plans_;
  QStringList needle_labels_;
};

}  // namespace kvlens
