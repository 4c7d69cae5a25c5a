#pragma once

#include "core/measure/errors/rotation_effect.h"
#include "views/results/result_view.h"

namespace kvlens {

/// What the rotation does to the selected head, and what it gains in every head.
class RotationView : public ResultView {
  Q_OBJECT

 public:
  RotationView();

  void present(const Subject& subject, const RotationEffect& effect, const RotationTrials& trials);
  /// For a side with no codec.
  void present_nothing(const Subject& subject);

 private:
  Notice* remark_ = named("rotation_remark", new Notice(Notice::Tone::information));
  QWidget* content_ = new QWidget;
  QLabel* empty_ = plain_label(
      "This tensor has no codec, so a rotation would change nothing. Choose a codec on the right.");
  HeatMap* before_ = named("before_rotation", new HeatMap);
  HeatMap* after_ = named("after_rotation", new HeatMap);
  Plot* channels_ = named("channel_profile", new Plot);
  Plot* distribution_ = named("distribution", new Plot);
  FigureTable* outliers_ = named("spread", new FigureTable(FigureTable::Sorting::off));
  FigureTable* errors_ = named("rotation_errors", new FigureTable(FigureTable::Sorting::off));
  HeatMap* plain_gain_ = named("hadamard_gain", selecting(new HeatMap));
  HeatMap* seeded_gain_ = named("seeded_gain", selecting(new HeatMap));
};

}  // namespace kvlens
