#pragma once

#include "views/panels/token_box.h"
#include "views/results/model_view.h"
#include "views/results/needle_panel.h"
#include "views/results/token_text.h"

namespace kvlens {

/// What the presets do to the model's output.
class QualityView : public ModelView {
  Q_OBJECT

 public:
  QualityView();

  /// One result for each preset being compared; null where there is none yet.
  void present(const Subject& subject, std::vector<SharedQuality> qualities, bool is_running);
  /// Up to the model's context; 0 if nothing can be measured. It emits nothing.
  void offer_windows(int64_t longest);
  /// As `QualityRequest::window`.
  int64_t window_tokens() const { return window_->value(); }
  NeedlePanel& needles() { return *needles_; }

 signals:
  void measuring_requested();
  void window_changed();

 private:
  void show_warnings(bool is_running);
  void show_text();

  std::vector<SharedQuality> qualities_;
  TokenBox* window_ = named("quality_window", new TokenBox);
  FigureTable* table_ = named("qualities", new FigureTable(FigureTable::Sorting::on));
  QLabel* notes_ = named("quality_notes", plain_label());
  Notice* warnings_ = named("quality_warnings", new Notice(Notice::Tone::warning));
  Plot* by_position_ = named("kl_by_position", new Plot);
  Plot* by_layer_ = named("quantized_values", selecting(new Plot));
  QLabel* text_title_ = plain_label();
  TokenText* text_ = named("token_text", new TokenText);
  NeedlePanel* needles_ = new NeedlePanel;
};

}  // namespace kvlens
