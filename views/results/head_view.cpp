#include "views/results/head_view.h"

#include "core/workbench/charts/diagnosis_charts.h"
#include "core/workbench/tables/diagnosis_tables.h"

namespace kvlens {

HeadView::HeadView() {
  for (QWidget* part : std::initializer_list<QWidget*>{reasons_, table_, notes_})
    column()->addWidget(part);
  column()->addWidget(energy_, 1);
  column()->addLayout(row_of({noise_, sharpness_}), 1);
  table_->setCursor(Qt::PointingHandCursor);
  connect(table_, &FigureTable::row_clicked, this, [this](int row) {
    // A copy, as the signal replaces the cures.
    if (!is_waiting_) emit cure_chosen(Cure(cures_[row]));
  });
}

void HeadView::present(const Subject& subject, const std::optional<HeadDiagnosis>& found) {
  set_subject(subject);
  cures_ = found ? found->cures : std::vector<Cure>();
  for (QWidget* part : std::initializer_list<QWidget*>{table_, notes_})
    part->setVisible(!cures_.empty());
  if (!found) {
    reasons_->setText("This needs the layer's queries, which the capture lacks.");
    for (Plot* plot : {energy_, noise_, sharpness_})
      plot->set_chart({.title = {}, .placeholder = "There are no queries."});
    return;
  }
  reasons_->setText(texts(diagnosis_text(focus(), *found)).join('\n'));
  table_->set_table(cure_table(focus(), *found));
  notes_->setText("Click a cure to apply it. " + text(table_->table().caption_and_notes()));
  energy_->set_chart(query_energy_chart(focus(), *found));
  noise_->set_chart(noise_share_chart(focus(), *found));
  sharpness_->set_chart(sharpness_chart(focus(), *found));
}

}  // namespace kvlens
