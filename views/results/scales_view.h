#pragma once

#include "views/panels/dtype_box.h"
#include "views/panels/token_box.h"
#include "views/results/result_view.h"

namespace kvlens {

/// Where each layer's calibration comes from, and what its fixed scales clip and flush.
class ScalesView : public ResultView {
  Q_OBJECT

 public:
  ScalesView();

  /// `analysis` is null if the plan has errors. `has_saved` says whether the preset holds a
  /// calibration.
  void present(const Subject& subject, const Analysis* analysis, bool has_saved);
  // Of each text to calibrate on; nothing stands for as the model was loaded.
  std::optional<int64_t> tokens() const { return tokens_->count(); }
  std::optional<DType> dtype() const { return dtype_->dtype(); }

 signals:
  void run_changed();
  void calibration_requested();
  void loading_requested();
  void forgetting_requested();

 private:
  QWidget* run_ = new QWidget;
  TokenBox* tokens_ = named("calibration_tokens", new TokenBox);
  DTypeBox* dtype_ = named("calibration_dtype", new DTypeBox("the capture's dtype"));
  Selection map_selection() const override {
    return focus().selection.with(nmse_of(focus().selection.side));
  }

  Notice* fit_errors_ = named("scale_faults", new Notice(Notice::Tone::error));
  QLabel* notes_ = named("fit_notes", plain_label());
  QPushButton* calibrate_ = named("calibrate", new QPushButton("Calibrate on files…"));
  QPushButton* load_ = named("load_scales", new QPushButton("Load from a checkpoint…"));
  QPushButton* forget_ = named("forget_scales", new QPushButton("Remove the saved calibration"));
  HeatMap* clipped_ = named("clipped_map", selecting(new HeatMap));
  HeatMap* flushed_ = named("flushed_map", selecting(new HeatMap));
  FigureTable* table_ = named("scale_table", new FigureTable(FigureTable::Sorting::on, 1));
};

}  // namespace kvlens
