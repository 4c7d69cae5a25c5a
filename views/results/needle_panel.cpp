#include "views/results/needle_panel.h"

#include "core/workbench/charts/quality_charts.h"
#include "views/wording.h"

namespace kvlens {
namespace {

constexpr int kGridsInARow = 3;

}  // namespace

NeedlePanel::NeedlePanel() {
  connect(run_, &QPushButton::clicked, this, &NeedlePanel::run_requested);

  auto* grids = new QGridLayout;
  for (int i = 0; i < std::ssize(grids_); ++i) {
    grids->addWidget(grids_[i] = named("needle_grid", new HeatMap), i / kGridsInARow,
                     i % kGridsInARow);
    grids_[i]->setMaximumHeight(20 * fontMetrics().height());
  }
  auto* results = new QVBoxLayout(results_);
  results->setContentsMargins(0, 0, 0, 0);
  results->addLayout(grids, 100);
  results->addWidget(pairs_);
  results->addWidget(pair_notes_);
  results->addStretch(1);
  auto* column = new QVBoxLayout(this);
  column->setContentsMargins(0, 8, 0, 0);
  column->addLayout(row_of({form_, run_}));
  column->addWidget(method_);
  column->addWidget(warnings_);
  column->addWidget(results_, 100);
  column->addStretch(1);
}

void NeedlePanel::present(const std::shared_ptr<const NeedleResult>& result,
                          const QStringList& labels, bool is_outdated, bool is_running) {
  enable_if(run_, !is_running, "The test is running. Wait for it, or press Cancel.");
  results_->setVisible(result != nullptr);
  method_->setText(text(needle_method(result.get())));
  if (!result) return warnings_->set_message({});

  const std::vector<std::string> names = utf8_strings(labels);
  pairs_->set_source("Measured on " + text(result->provenance) + ".");
  pairs_->set_table(mcnemar_table(*result, names));
  method_->setText(method_->text() + " " + kGreyNeedleCells);
  pair_notes_->setText(text(pairs_->table().caption_and_notes()));

  QStringList warnings;
  if (is_outdated)
    warnings << "These results are outdated: the presets have changed. Run the test again.";
  for (const std::string& warning : result->warnings()) warnings << text(warning);
  for (size_t i = 0; i < grids_.size(); ++i) {
    grids_[i]->setVisible(i < result->scores.size());
    if (i >= result->scores.size()) continue;
    grids_[i]->set_source("Measured on " + text(result->provenance) +
                          ". A value is the share of needles found.");
    grids_[i]->set_map(needle_map(*result, i, names));
    if (i > 0 && result->scores[i].quantized_values == 0)
      warnings << grids_[i]->title() + ": nothing was quantized.";
  }
  warnings_->set_message(warnings.join('\n'));
}

}  // namespace kvlens
