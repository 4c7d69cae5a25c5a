#pragma once

#include <QSpinBox>
#include <array>

#include "core/measure/quality/needle.h"
#include "core/workbench/study/selection.h"
#include "views/figure_table.h"
#include "views/panels/needle_form.h"
#include "views/plots/heat_map.h"
#include "views/widgets.h"

namespace kvlens {

/// The needle test: a grid for the unquantized model and one for each preset, and McNemar's tests.
class NeedlePanel : public QWidget {
  Q_OBJECT

 public:
  NeedlePanel();

  NeedleForm& form() { return *form_; }
  /// `labels` name the result's plans. The result may be null.
  void present(const std::shared_ptr<const NeedleResult>& result, const QStringList& labels,
               bool is_outdated, bool is_running);

 signals:
  void run_requested();

 private:
  NeedleForm* form_ = new NeedleForm;
  QPushButton* run_ = named("run_needle", new QPushButton("Run the test"));
  QLabel* method_ = named("needle_method", plain_label());
  Notice* warnings_ = named("needle_warnings", new Notice(Notice::Tone::warning));
  QWidget* results_ = new QWidget;
  std::array<HeatMap*, kMaxCompared + 1> grids_{};
  FigureTable* pairs_ = named("needle_contests", new FigureTable(FigureTable::Sorting::off));
  QLabel* pair_notes_ = plain_label();
};

}  // namespace kvlens
