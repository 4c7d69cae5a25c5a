#include "views/results/quality_view.h"

#include <QTabWidget>
#include <algorithm>
#include <cmath>

#include "core/measure/quality/kl_limit.h"
#include "core/workbench/charts/quality_charts.h"

namespace kvlens {

QualityView::QualityView() {
  auto* charts = new QHBoxLayout;
  charts->addWidget(by_position_, 5);
  charts->addWidget(by_layer_, 3);
  text_->setMinimumHeight(8 * fontMetrics().height());

  auto* predictions = new QWidget;
  auto* parts = new QVBoxLayout(predictions);
  parts->setContentsMargins(0, 8, 0, 0);
  limit_->setDecimals(6);
  limit_->setRange(0, 100);
  limit_->setStepType(QAbstractSpinBox::AdaptiveDecimalStepType);
  limit_->setKeyboardTracking(false);
  limit_->setSpecialValueText("none");
  limit_->setToolTip(
      "A preset fails if its mean KL is over this, or if the text is too short for its codecs to "
      "run");
  parts->addLayout(row_of({new QLabel("KL limit"), limit_, nullptr}));
  for (QWidget* part : std::initializer_list<QWidget*>{table_, notes_, warnings_})
    parts->addWidget(part);
  parts->addLayout(charts, 1);
  auto* above_text = new QHBoxLayout;
  above_text->addWidget(text_title_, 1);
  above_text->addWidget(worst_);
  parts->addLayout(above_text);
  parts->addWidget(text_, 1);
  auto* pages = named("quality_pages", new QTabWidget);
  pages->setDocumentMode(true);
  pages->addTab(predictions, "Next-token predictions");
  pages->addTab(needles_, "Needle in a haystack");
  pages->addTab(scrolling(breakdown_), "By passage, position and document");
  content()->addWidget(pages);

  connect(limit_, &QDoubleSpinBox::valueChanged, this, &QualityView::limit_changed);
  connect(warnings_, &Notice::action_chosen, this, &QualityView::measuring_requested);
  connect(worst_, &QPushButton::clicked, breakdown_, &BreakdownPanel::choose_next_passage);
  connect(breakdown_, &BreakdownPanel::position_chosen, this,
          [this, pages, predictions](qint64 position) {
            pages->setCurrentWidget(predictions);
            text_->show_prediction_at(position);
            text_->setFocus();
            ensureWidgetVisible(text_);
          });
  connect(by_position_, &Plot::clicked, this,
          [this](double x) { text_->show_prediction_at(std::llround(x)); });
}

QStringList QualityView::mark_limit(Table& table, int64_t context) const {
  QStringList failures;
  if (limit_->value() == 0) return failures;
  table.add_by_row(
      Column::of_text("Limit", "Whether the mean KL is within the limit"), qualities_.size(),
      [&](size_t row) {
        if (!qualities_[row]) return Cell();
        const auto failure = kl_limit_failure(*qualities_[row], limit_->value(), context);
        if (failure)
          failures << "The KL limit is not met: " + text(preset_label(row, *failure)) + ".";
        return Cell{failure ? "✗ not met" : "✓ met"};
      });
  // Beside the names, so that a narrow window shows it.
  const auto move_forward = [](auto& row) {
    std::rotate(row.begin() + 1, row.end() - 1, row.end());
  };
  move_forward(table.columns);
  std::ranges::for_each(table.rows, move_forward);
  return failures;
}

void QualityView::present(const Subject& subject, const ModelShape& shape,
                          std::vector<SharedQuality> qualities, bool is_running) {
  qualities_ = std::move(qualities);
  Table table = quality_table(qualities_, {}, subject.deployment.context,
                              utf8_strings(subject.labels), is_running ? "…" : kNoFigure);
  table.remove_column(kQuantizedValuesHeading);  // a chart shows them
  const QStringList failures = mark_limit(table, shape.context);
  set_subject(subject, table.caption.empty() ? "Nothing has been measured." : table.caption);
  notes_->setText(table.caption.empty() && is_running ? "Running the model…"
                                                      : text(table.caption_and_notes()));
  table_->set_table(std::move(table));
  show_warnings(failures, is_running);
  by_position_->set_chart(kl_by_position_chart(focus(), qualities_), Plot::Zoom::keep);
  by_layer_->set_chart(
      with_selected_layer(quantized_values_chart(focus(), qualities_[subject.active].get())));
  show_text();
}

void QualityView::show_warnings(QStringList warnings, bool is_running) {
  for (int i = 0; i < std::ssize(qualities_); ++i) {
    const Quality* quality = qualities_[i].get();
    if (quality == nullptr) continue;
    // The layer panel has the active plan's other warnings.
    if (quality->quantized_values == 0) warnings << letter_of(i) + " · Nothing was quantized.";
    if (std::isinf(quality->kl_mean) && !quality->warnings.empty())
      warnings << letter_of(i) + " · " + text(quality->warnings.back());
  }
  const bool is_stalled = !is_running && std::ranges::count(qualities_, nullptr) > 0;
  if (is_stalled) warnings << "Not every preset has been measured.";
  warnings_->set_message(warnings.join('\n'), is_stalled ? "Measure" : "");
}

void QualityView::show_text() {
  double darkest = kSmallestKl;
  for (const SharedQuality& quality : qualities_) {
    if (quality && std::isfinite(quality->kl_p99)) darkest = std::max(darkest, quality->kl_p99);
  }
  const SharedQuality& active = qualities_[focus().active];
  text_title_->setText(
      text(focus().label() + ": the redder a token, the higher its KL (darkest at " +
           number_text(darkest, 2) + " and above). Hover over one to compare the predictions."));
  text_title_->setVisible(active != nullptr);
  worst_->setVisible(active != nullptr && active->kl_max > 0);
  breakdown_->present(active, text(focus().label()));
  text_->present(active, text(focus().label()), darkest);
}

}  // namespace kvlens
