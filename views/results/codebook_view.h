#pragma once

#include <QCheckBox>

#include "core/measure/errors/code_usage.h"
#include "views/results/result_view.h"

namespace kvlens {

/// How well the codec's levels fit the selected head.
class CodebookView : public ResultView {
  Q_OBJECT

 public:
  CodebookView();

  /// `usage` is absent if no token of the head is quantized.
  void present(const Subject& subject, std::optional<CodeUsage> usage);

 private:
  void redraw();

  std::optional<CodeUsage> usage_;
  Notice* remark_ = named("codebook_remark", new Notice(Notice::Tone::information));
  QLabel* figures_ = named("codebook_figures", plain_label());
  QCheckBox* log_ = named("log_shares", new QCheckBox("Log scale"));
  Plot* values_ = named("value_histogram", new Plot);
  Plot* codes_ = named("code_use", new Plot);
};

}  // namespace kvlens
