#include "views/results/scales_view.h"

#include "core/base/text.h"
#include "core/workbench/charts/error_charts.h"
#include "core/workbench/tables/error_tables.h"

namespace kvlens {

ScalesView::ScalesView() {
  calibrate_->setToolTip(
      "Calibrates the codecs on texts or captures of your choice, and stores the result in the "
      "preset");
  load_->setToolTip("Reads k_scale and v_scale from a model's folder");
  column()->addLayout(row_of({calibrate_, load_, forget_, nullptr}));
  tokens_->setSpecialValueText("the usual tokens");
  tokens_->setSingleStep(256);
  tokens_->setToolTip("By default, the limit that the model was loaded with, or else 2048");
  dtype_->setToolTip("The dtype to run the model in. Use the one that you serve in.");
  run_->setLayout(row_of({new QLabel("Calibrate on at most"), tokens_,
                          new QLabel("of each text, in"), dtype_, nullptr}));
  run_->layout()->setContentsMargins(0, 0, 0, 0);
  column()->addWidget(run_);
  connect(tokens_, &QSpinBox::valueChanged, this, &ScalesView::run_changed);
  connect(dtype_, &QComboBox::currentIndexChanged, this, &ScalesView::run_changed);
  column()->addWidget(fit_errors_);
  column()->addWidget(notes_);
  column()->addLayout(row_of({clipped_, flushed_}), 100);
  column()->addWidget(table_);
  column()->addStretch(1);
  connect(calibrate_, &QPushButton::clicked, this, &ScalesView::calibration_requested);
  connect(load_, &QPushButton::clicked, this, &ScalesView::loading_requested);
  connect(forget_, &QPushButton::clicked, this, &ScalesView::forgetting_requested);
}

void ScalesView::present(const Subject& subject, const Analysis* analysis, bool has_saved) {
  set_subject(subject);
  const auto any_codec = [&](bool (Codec::*test)() const, std::span<const Side> sides) {
    return std::ranges::any_of(subject.plan.layers, [&](const LayerPlan& layer) {
      bool passes = false;
      for_each_codec(layer, [&](Side side, const Codec& codec, const SharedCalibration&) {
        passes |= std::ranges::count(sides, side) > 0 && (codec.*test)();
      });
      return passes;
    });
  };
  enable_if(calibrate_, any_codec(&Codec::needs_fit, kSides),
            "None of the active preset's codecs needs calibration.");
  run_->setVisible(calibrate_->isEnabled());
  enable_if(load_, any_codec(&Codec::has_fixed_scale, kSides),
            "None of the active preset's codecs has a static scale.");
  enable_if(forget_, has_saved, "The active preset holds no calibrated or loaded scales.");
  fit_errors_->set_message(text(joined(subject.plan.fit_errors, "\n")));

  const bool has_fixed =
      analysis != nullptr && any_codec(&Codec::has_fixed_scale, std::array{subject.selection.side});
  clipped_->setVisible(has_fixed);
  flushed_->setVisible(has_fixed);
  table_->setVisible(analysis != nullptr);
  notes_->setVisible(analysis != nullptr);
  if (analysis == nullptr) return;
  table_->set_table(scale_table(focus(), *analysis));
  notes_->setText(text(table_->table().caption_and_notes()));
  if (!has_fixed) return;
  clipped_->set_map(clipped_map(focus(), *analysis));
  flushed_->set_map(flushed_map(focus(), *analysis));
}

}  // namespace kvlens
