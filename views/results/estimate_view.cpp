#include "views/results/estimate_view.h"

#include "core/base/text.h"
#include "core/workbench/charts/estimate_charts.h"
#include "core/workbench/tables/estimate_tables.h"

namespace kvlens {

EstimateView::EstimateView(const QString& device_name) : form_(new DeploymentForm(device_name)) {
  for (QWidget* part : std::array<QWidget*, 4>{form_, method_, remarks_, table_})
    column()->addWidget(part);
  column()->addLayout(row_of({memory_, decode_, prefill_}), 3);
  column()->addWidget(layers_, 2);
}

void EstimateView::present(const Subject& subject, const Outlook& outlook) {
  set_subject(subject, estimate_provenance(outlook.deployment));
  table_->set_table(outlook_table(outlook, focus().labels));
  method_->setText(text(table_->table().caption_and_notes()).replace('\n', ' '));
  remarks_->set_message(text(joined(outlook.remarks, "\n")));
  memory_->set_chart(cache_size_chart(outlook));
  decode_->set_chart(decode_estimate_chart(outlook));
  prefill_->set_chart(prefill_estimate_chart(outlook));
  layers_->set_chart(with_selected_layer(layer_estimate_chart(focus(), outlook)));
}

}  // namespace kvlens
