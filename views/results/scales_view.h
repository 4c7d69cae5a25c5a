#pragma once

#include "views/results/result_view.h"
#include "views/widgets.h"

namespace kvlens {

/// Where each layer's frozen numbers come from, and what its fixed scales clip and flush.
class ScalesView : public ResultView {
  Q_OBJECT

 public:
  ScalesView();

  /// `analysis` is null if the plan has faults. `has_saved` says whether the preset holds a
  /// calibration.
  void present(const Subject& subject, const Analysis* analysis, bool has_saved);

 signals:
  void calibration_requested();
  void loading_requested();
  void forgetting_requested();

 private:
  Selection map_selection() const override {
    return subject().selection.with(nmse_of(subject().selection.side));
  }
  void show_maps(const Analysis& analysis);
  void show_table(const Analysis& analysis);

  Notice* faults_ = named("scale_faults", new Notice(Notice::Tone::fault));
  QLabel* notes_ = named("fit_notes", plain_label());
  QPushButton* calibrate_ = named("calibrate", new QPushButton("Calibrate on files…"));
  QPushButton* load_ = named("load_scales", new QPushButton("Load from a checkpoint…"));
  QPushButton* forget_ = named("forget_scales", new QPushButton("Forget the saved calibration"));
  HeatMap* clipped_ = named("clipped_map", selecting(new HeatMap));
  HeatMap* flushed_ = named("flushed_map", selecting(new HeatMap));
  FigureTable* table_ = named("scale_table", new FigureTable({"Layer", "Codec", "Scale is", "Least",
                                                              "Greatest", "Clipped", "Flushed"},
                                                             true, 1));
};

}  // namespace kvlens
