#pragma once

#include "core/measure/errors/head_errors.h"
#include "views/results/result_view.h"

namespace kvlens {

/// The error of each layer and head, and where it lies within the selected head.
class ErrorView : public ResultView {
  Q_OBJECT

 public:
  ErrorView();
  void present(const Subject& subject, const Analysis& analysis);
  /// The selected head's charts come separately, so that the map need not wait for them.
  void present_head(const Subject& subject, const HeadErrors& head);
  /// In their place, for a study with only results.
  void present_no_head();

 signals:
  // Each is about the selected head.
  void explanation_requested();
  void editing_requested();

 private:
  QPushButton* explain_ = named("why_this_head", new QPushButton("Why?"));
  QPushButton* edit_ = named("edit_this_head", new QPushButton("Edit this head"));
  HeatMap* map_ = named("error_map", selecting(new HeatMap));
  QLabel* figures_ = named("head_figures", plain_label());
  Plot* channels_ = named("channel_errors", new Plot);
  Plot* tokens_ = named("token_errors", new Plot);
};

}  // namespace kvlens
