#pragma once

#include <QDoubleSpinBox>

#include "views/results/breakdown_panel.h"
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
  void present(const Subject& subject, const ModelShape& shape,
               std::vector<SharedQuality> qualities, bool is_running);
  NeedlePanel& needles() { return *needles_; }

 signals:
  void measuring_requested();
  void limit_changed();

 private:
  /// Adds a column for the limit, if there is one, and gives a line for each preset that fails it.
  QStringList mark_limit(Table& table, int64_t context) const;
  void show_warnings(QStringList warnings, bool is_running);
  void show_text();

  std::vector<SharedQuality> qualities_;
  QDoubleSpinBox* limit_ = named("max_kl", new QDoubleSpinBox);
  FigureTable* table_ = named("qualities", new FigureTable(FigureTable::Sorting::on));
  QLabel* notes_ = named("quality_notes", plain_label());
  Notice* warnings_ = named("quality_warnings", new Notice(Notice::Tone::warning));
  Plot* by_position_ = named("kl_by_position", new Plot);
  Plot* by_layer_ = named("quantized_values", selecting(new Plot));
  QLabel* text_title_ = plain_label();
  TokenText* text_ = named("token_text", new TokenText);
  QPushButton* worst_ = named("next_worst_passage", new QPushButton("Next worst passage"));
  BreakdownPanel* breakdown_ = new BreakdownPanel;
  NeedlePanel* needles_ = new NeedlePanel;
};

}  // namespace kvlens
