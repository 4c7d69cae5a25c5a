#pragma once

#include "core/measure/errors/rotation_effect.h"
#include "views/results/result_view.h"
#include "views/widgets.h"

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
  void show_magnitudes(const RotationEffect& effect);
  void show_tables(const RotationEffect& effect, const RotationTrials& trials);
  void show_gains(const RotationTrials& trials);
  Chart channel_chart(const RotationEffect& effect) const;
  Chart distribution_chart(const RotationEffect& effect) const;

  Notice* remark_ = named("rotation_remark", new Notice(Notice::Tone::information));
  QWidget* content_ = new QWidget;
  QLabel* empty_ = plain_label(
      "This side has no codec, so a rotation would change nothing. Choose one on the right.");
  HeatMap* before_ = named("before_rotation", new HeatMap);
  HeatMap* after_ = named("after_rotation", new HeatMap);
  Plot* channels_ = named("channel_profile", new Plot);
  Plot* distribution_ = named("distribution", new Plot);
  FigureTable* spread_ =
      named("spread", new FigureTable({"This head", "Kurtosis", "Peak ÷ RMS"}, false));
  FigureTable* errors_ = named(
      "rotation_errors", new FigureTable({"Rotation", "Tensor error", "Output error"}, false));
  HeatMap* plain_gain_ = named("hadamard_gain", selecting(new HeatMap));
  HeatMap* seeded_gain_ = named("seeded_gain", selecting(new HeatMap));
};

}  // namespace kvlens
