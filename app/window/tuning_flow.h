#pragma once

#include <QTimer>

#include "app/window/workbench.h"
#include "views/results/tune_view.h"

namespace kvlens {

/// Runs the tuner for the Tune tab. The quick survey follows the form by itself, the trials wait
/// for a click, and the active preset is measured after each edit.
class TuningFlow : public QObject {
  Q_OBJECT

 public:
  TuningFlow(Workbench& workbench, TuneView& view);

  /// For when the tab is visible.
  void refresh();
  void tune();

 private:
  void follow_capture();
  void forget();
  /// Nothing, and a problem to show, if the form cannot be read.
  std::optional<Goal> read_goal();
  void search(const Goal& goal, bool with_trials);
  void take(Tuning tuning);
  void measure_active();
  /// On the held-out text; null if that is not known.
  SharedQuality measured(const Plan& plan) const;
  void show();

  Workbench& workbench_;
  TuneView& view_;
  QTimer typing_;
  std::optional<Goal> goal_;  // of the latest search
  int64_t tokens_ = 0;
  bool with_trials_ = false;
  QString problem_;
  std::shared_ptr<const Tuning> tuning_;
  Sensitivities sensitivities_;  // the search's, and those of the active preset's codecs
  std::optional<Plan> attempted_;
  SharedQuality measured_;
};

}  // namespace kvlens
