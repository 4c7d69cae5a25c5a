#include "views/results/quality_view.h"

#include <QTabWidget>
#include <cmath>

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
  window_->setSpecialValueText("the model's context");
  window_->setToolTip("A longer text is cut into windows of this length, each with a new cache");
  parts->addLayout(row_of({new QLabel("Read the text in windows of"), window_, nullptr}));
  for (QWidget* part : std::initializer_list<QWidget*>{table_, notes_, warnings_})
    parts->addWidget(part);
  parts->addLayout(charts, 1);
  parts->addWidget(text_title_);
  parts->addWidget(text_, 1);
  auto* pages = named("quality_pages", new QTabWidget);
  pages->setDocumentMode(true);
  pages->addTab(predictions, "Next-token predictions");
  pages->addTab(needles_, "Needle in a haystack");
  content()->addWidget(pages);

  connect(window_, &QSpinBox::valueChanged, this, &QualityView::window_changed);
  connect(warnings_, &Notice::action_chosen, this, &QualityView::measuring_requested);
  connect(by_position_, &Plot::clicked, this,
          [this](double x) { text_->show_prediction_at(std::llround(x)); });
}

void QualityView::offer_windows(int64_t longest) {
  const QSignalBlocker quiet(window_);
  window_->setValue(0);
  window_->setMaximum(static_cast<int>(longest));
  window_->setEnabled(longest > 0);
}

void QualityView::present(const Subject& subject, std::vector<SharedQuality> qualities,
                          bool is_running) {
  qualities_ = std::move(qualities);
  Table table =
      quality_table(qualities_, {}, utf8_strings(subject.labels), is_running ? "…" : kNoFigure);
  table.remove_column(kQuantizedValuesHeading);  // a chart shows them
  set_subject(subject, table.caption.empty() ? "Nothing has been measured." : table.caption);
  notes_->setText(table.caption.empty() && is_running ? "Running the model…"
                                                      : text(table.caption_and_notes()));
  table_->set_table(std::move(table));
  show_warnings(is_running);
  by_position_->set_chart(kl_by_position_chart(focus(), qualities_), Plot::Zoom::keep);
  by_layer_->set_chart(
      with_selected_layer(quantized_values_chart(focus(), qualities_[subject.active].get())));
  show_text();
}

void QualityView::show_warnings(bool is_running) {
  QStringList warnings;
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
  text_->present(active, text(focus().label()), darkest);
}

}  // namespace kvlens
