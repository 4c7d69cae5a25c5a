#include "views/results/rotation_view.h"

#include "core/workbench/charts/rotation_charts.h"
#include "core/workbench/tables/error_tables.h"

namespace kvlens {

RotationView::RotationView() {
  auto* rows = new QVBoxLayout(content_);
  rows->setContentsMargins(0, 0, 0, 0);
  const auto add_maps = [&](HeatMap* left, HeatMap* with_scale) {
    QHBoxLayout* pair = row_of({left, with_scale});
    pair->setStretch(0, 9);
    pair->setStretch(1, 10);
    rows->addLayout(pair, 1);
  };
  add_maps(before_, after_);
  rows->addLayout(row_of({channels_, distribution_}), 1);
  rows->addLayout(row_of({outliers_, errors_}));
  add_maps(plain_gain_, seeded_gain_);
  empty_->setAlignment(Qt::AlignCenter);
  empty_->setForegroundRole(QPalette::PlaceholderText);
  column()->addWidget(remark_);
  column()->addWidget(content_, 1);
  column()->addWidget(empty_, 1);
  empty_->hide();
}

void RotationView::present_nothing(const Subject& subject) {
  set_subject(subject);
  remark_->set_message({});
  content_->hide();
  empty_->show();
}

void RotationView::present(const Subject& subject, const RotationEffect& effect,
                           const RotationTrials& trials) {
  set_subject(subject);
  remark_->set_message(text(rotation_note(focus())));
  empty_->hide();
  content_->show();
  set_map_pair(*before_, *after_, magnitude_maps(focus(), effect));
  channels_->set_chart(channel_rms_chart(focus(), effect));
  distribution_->set_chart(value_distribution_chart(focus(), effect));
  outliers_->set_table(outlier_table(focus(), effect));
  errors_->set_table(rotation_error_table(focus(), trials));
  set_map_pair(*plain_gain_, *seeded_gain_, rotation_gain_maps(focus(), trials));
}

}  // namespace kvlens
