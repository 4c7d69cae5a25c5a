#pragma once

#include "core/measure/errors/head_diagnosis.h"
#include "views/results/result_view.h"

namespace kvlens {

/// Why the selected head loses, and the measured effect of the likely cures.
class HeadView : public ResultView {
  Q_OBJECT

 public:
  HeadView();
  /// `found` is absent if the layer has no queries.
  void present(const Subject& subject, const std::optional<HeadDiagnosis>& found);
  /// While it shows another head or plan than the selected one, no cure can be applied.
  void set_waiting(bool is_waiting) { is_waiting_ = is_waiting; }

 signals:
  void cure_chosen(const kvlens::Cure& cure);

 private:
  std::vector<Cure> cures_;
  bool is_waiting_ = false;
  QLabel* reasons_ = named("head_reasons", plain_label());
  FigureTable* table_ = named("cures", new FigureTable(FigureTable::Sorting::off));
  QLabel* notes_ = named("cure_notes", plain_label());
  Plot* energy_ = named("query_energy", new Plot);
  Plot* noise_ = named("noise_shares", new Plot);
  Plot* sharpness_ = named("sharpness", new Plot);
};

}  // namespace kvlens
