#include "views/results/estimate_view.h"

#include "core/base/text.h"
#include "core/workbench/charts/estimate_charts.h"
#include "core/workbench/tables/estimate_tables.h"

namespace kvlens {

EstimateView::EstimateView(const QString& device_name) : form_(new DeploymentForm(device_name)) {
  for (QWidget* part : std::array<QWidget*, 4>{form_, method_, notes_, table_})
    column()->addWidget(part);
  column()->addLayout(row_of({memory_, decode_, prefill_}), 3);
  column()->addWidget(layers_, 2);
}

void EstimateView::present(const Subject& subject, const EstimateCurves& curves) {
  set_subject(subject, estimate_provenance(curves.deployment));
  table_->set_table(estimate_summary_table(curves, focus().labels));
  method_->setText(text(table_->table().caption_and_notes()).replace('\n', ' '));
  notes_->set_message(text(joined(curves.notes, "\n")));
  memory_->set_chart(cache_size_chart(curves));
  decode_->set_chart(decode_estimate_chart(curves));
  prefill_->set_chart(prefill_estimate_chart(curves));
  layers_->set_chart(with_selected_layer(layer_estimate_chart(focus(), curves)));
}

}  // namespace kvlens
