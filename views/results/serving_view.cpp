#include "views/results/serving_view.h"

#include "core/base/text.h"
#include "core/workbench/charts/estimate_charts.h"
#include "core/workbench/tables/estimate_tables.h"

namespace kvlens {

ServingView::ServingView() {
  for (QWidget* part : std::array<QWidget*, 4>{warnings_, method_, capacities_, speeds_})
    column()->addWidget(part);
  column()->addLayout(row_of({memory_, decode_, prefill_}), 3);
  column()->addWidget(notes_);
  column()->addWidget(layers_, 2);
}

void ServingView::present(const Subject& subject, const EstimateCurves& curves) {
  set_subject(subject, estimate_provenance(curves.deployment));
  warnings_->set_message(text(joined(curves.notes, "\n")));
  capacities_->set_table(capacity_table(curves, focus().labels));
  speeds_->set_table(speed_table(curves, focus().labels));
  method_->setText(text(capacities_->table().caption));
  notes_->setText((texts(capacities_->table().notes) + texts(speeds_->table().notes)).join('\n'));
  memory_->set_chart(cache_size_chart(focus(), curves));
  decode_->set_chart(decode_estimate_chart(focus(), curves));
  prefill_->set_chart(prefill_estimate_chart(focus(), curves));
  layers_->set_chart(with_selected_layer(layer_estimate_chart(focus(), curves)));
}

}  // namespace kvlens
