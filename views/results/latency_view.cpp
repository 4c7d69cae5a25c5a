#include "views/results/latency_view.h"

#include <QTabWidget>

#include "core/workbench/charts/latency_charts.h"
#include "core/workbench/tables/timing_tables.h"

namespace kvlens {

LatencyView::LatencyView() {
  along_->addItems({"Plot against context length", "Plot against batch size"});
  for (QComboBox* box : {batch_, context_}) box->setSizeAdjustPolicy(QComboBox::AdjustToContents);
  for (QComboBox* box : {batch_, context_, along_})
    connect(box, &QComboBox::currentIndexChanged, this, &LatencyView::request_changed);
  auto* again = named("measure_again", new QPushButton("Measure again"));
  again->setToolTip("Discards these times, and measures them again on this machine");
  connect(again, &QPushButton::clicked, this, &LatencyView::remeasure_requested);

  scope_->set_message("This tab times KV Lens's own kernels. Serving estimates the engine's speed.",
                      "Open Serving");
  connect(scope_, &Notice::action_chosen, this, &LatencyView::serving_requested);

  auto* pages = new QTabWidget;
  pages->setDocumentMode(true);
  const auto add_page = [pages](const char* title, QLayout* plots) {
    auto* page = new QWidget;
    plots->setContentsMargins({});
    page->setLayout(plots);
    pages->addTab(page, title);
  };
  add_page("Serving steps", row_of({curves_[2], curves_[3], curves_[4]}));
  add_page("Whole cache", row_of({curves_[0], curves_[1]}));

  column()->addWidget(scope_);
  column()->addLayout(row_of({batch_, context_, along_, nullptr, again}));
  column()->addWidget(method_);
  column()->addWidget(gaps_);
  column()->addWidget(table_);
  column()->addWidget(pages, 3);
  column()->addWidget(shares_, 2);
}

void LatencyView::offer(Device device, const LatencyRequest& chosen) {
  const QSignalBlocker quiet(this);
  batch_->clear();
  context_->clear();
  for (const int batch : LatencyRequest::batches_on(device))
    batch_->addItem(QString("Batch of %1").arg(batch), batch);
  for (const qlonglong tokens : LatencyRequest::contexts_on(device))
    context_->addItem(in_kibi(tokens) + " tokens", tokens);
  batch_->setCurrentIndex(std::max(batch_->findData(chosen.workload.batch), 0));
  context_->setCurrentIndex(std::max(context_->findData(qlonglong{chosen.workload.tokens}), 0));
  along_->setCurrentIndex(static_cast<int>(chosen.along));
}

LatencyRequest LatencyView::request() const {
  return {{batch_->currentData().toInt(), context_->currentData().toLongLong()},
          static_cast<LatencyRequest::Along>(along_->currentIndex())};
}

int LatencyView::end_of_controls() const {
  return batch_->mapTo(this, QPoint(0, batch_->height())).y();
}

void LatencyView::present(const Subject& subject, std::span<const Plan> plans,
                          const Latency& latency) {
  const Workload workload = latency.request.workload;
  set_subject(subject, timing_provenance(latency.device_name) + " The chosen batch is " +
                           workload_text(workload.batch, workload.tokens) + ".");
  table_->set_table(latency_table(latency, plans, focus().labels));
  method_->setText(text(table_->table().caption_and_notes()));
  gaps_->set_message(text(untimed_note(latency)));
  for (const Operation operation : kOperations) {
    curves_[static_cast<size_t>(operation)]->set_chart(
        latency_curve_chart(focus(), latency, operation));
  }
  shares_->set_chart(with_selected_layer(latency_share_chart(focus(), latency)));
}

}  // namespace kvlens
