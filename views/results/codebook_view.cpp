#include "views/results/codebook_view.h"

#include "core/workbench/charts/codebook_charts.h"

namespace kvlens {

CodebookView::CodebookView() {
  log_->setToolTip("Shows the tails and the rare codes");
  QHBoxLayout* heading = row_of({figures_, log_});
  heading->setStretch(0, 1);
  column()->addWidget(remark_);
  column()->addLayout(heading);
  column()->addWidget(values_, 3);
  column()->addWidget(codes_, 2);
  connect(log_, &QCheckBox::toggled, this, &CodebookView::redraw);
}

void CodebookView::present(const Subject& subject, std::optional<CodeUsage> usage) {
  set_subject(subject);
  usage_ = std::move(usage);
  redraw();
}

void CodebookView::redraw() {
  if (focus().plan.layers.empty()) return;
  remark_->set_message(usage_ ? text(code_usage_note(focus(), *usage_)) : "");
  for (QWidget* part : std::initializer_list<QWidget*>{figures_, log_, codes_}) {
    part->setVisible(usage_.has_value());
  }
  if (!usage_) {
    return values_->set_chart(
        {.title = focus().place(),
         .placeholder = focus().codec().is_lossy()
                            ? "There is nothing to measure: every token either stays unquantized "
                              "or was used for calibration."
                            : "This tensor has no codec, so it has no codebook. Choose a codec on "
                              "the right."});
  }
  figures_->setText(text(code_usage_summary(*usage_)));
  figures_->setToolTip(tooltip(text(focus().provenance())));
  const Axis::Scale scale = log_->isChecked() ? Axis::Scale::log : Axis::Scale::linear;
  values_->set_chart(value_histogram_chart(focus(), *usage_, scale));
  codes_->set_chart(code_usage_chart(focus(), *usage_, scale));
}

}  // namespace kvlens
