#include "views/results/error_view.h"

#include "core/workbench/charts/error_charts.h"
#include "core/workbench/tables/deployment_text.h"
#include "core/workbench/tables/error_tables.h"

namespace kvlens {

ErrorView::ErrorView() {
  QStringList explanations;
  for (const Metric metric : kMetrics)
    explanations << title_of(metric, {}) + ": " + explanation_of(metric);
  explanations << QString("Logit bias: ") + kLogitBiasExplanation
               << QString("Logit variance: ") + kLogitVarianceExplanation;
  figures_->setToolTip(tooltip(explanations.join('\n')));
  column()->addWidget(map_, 5);
  explain_->setToolTip("Shows why this head loses, and what would cure it");
  edit_->setToolTip("Lets the Codecs panel give this KV head its own codecs");
  connect(explain_, &QPushButton::clicked, this, &ErrorView::explanation_requested);
  connect(edit_, &QPushButton::clicked, this, &ErrorView::editing_requested);
  QHBoxLayout* head = row_of({figures_, explain_, edit_});
  head->setStretch(0, 1);
  column()->addLayout(head);
  column()->addLayout(row_of({channels_, tokens_}), 3);
}

void ErrorView::present(const Subject& subject, const Analysis& analysis) {
  set_subject(subject, is_output_kl(subject.selection.metric) ? analysis.kl_provenance : "");
  map_->set_map(error_map(focus(), analysis));
  figures_->setText(
      text(head_summary(focus(), analysis) + "\n" + arithmetic_sentence(subject.plan)));
}

void ErrorView::present_head(const Subject& subject, const HeadErrors& head) {
  enable_if(explain_, true, {});
  const Focus about = subject.focus();
  channels_->set_chart(channel_error_chart(about, head));
  tokens_->set_chart(token_error_chart(about, head));
}

void ErrorView::present_no_head() {
  const char* reason = "This needs the keys and values, but the study has only results.";
  enable_if(explain_, false, reason);
  channels_->set_chart({.title = "Error by channel", .placeholder = reason});
  tokens_->set_chart({.title = "Error by token", .placeholder = reason});
}

}  // namespace kvlens
