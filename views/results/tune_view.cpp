#include "views/results/tune_view.h"

#include "core/base/text.h"
#include "core/workbench/tables/tuning_tables.h"

namespace kvlens {

TuneView::TuneView() {
  QHBoxLayout* heading = row_of({start_, use_, status_});
  heading->setStretch(2, 1);
  auto* plans = new QHBoxLayout;
  plans->addWidget(frontier_, 2);
  plans->addWidget(allocation_, 1);
  content()->addWidget(form_);
  content()->addLayout(heading);
  for (QWidget* part : std::initializer_list<QWidget*>{problem_, warnings_, table_})
    content()->addWidget(part);
  content()->addLayout(plans, 1);
  content()->addLayout(row_of({sensitivities_.key, sensitivities_.value}), 1);

  connect(start_, &QPushButton::clicked, this, &TuneView::tuning_requested);
  connect(use_, &QPushButton::clicked, this, [this] { choose(kChosen, 0); });
  connect(frontier_, &Plot::point_clicked, this, &TuneView::choose);
  connect(allocation_, &Plot::clicked, this, [this](double x) {
    if (form_->isEnabled()) form_->toggle_pin(shape_.index_of(nearest_slot(x)), shape_);
  });
}

void TuneView::choose(int series, int index) {
  const std::shared_ptr<const Tuning> tuning = state_.tuning;  // which the signal may replace
  if (series == kPredicted)
    emit preset_chosen(tuning->space->preset(tuning->frontier[index].assignment));
  if (series == kBuiltIn) emit preset_chosen(tuning->built_ins[index].preset);
  if (series == kChosen) emit preset_chosen(tuning->chosen.value().preset);
}

void TuneView::present(const Subject& subject, const ModelShape& shape, State state) {
  set_subject(subject, state.tuning ? "Measured on " + state.tuning->provenance + "."
                                    : "Nothing has been measured.");
  shape_ = shape;
  const bool is_new = std::exchange(state_, std::move(state)).tuning != state_.tuning;
  const Tuning* tuning = state_.tuning.get();
  const Deployment sized = tuning != nullptr ? tuning->space->deployment() : subject.deployment;
  form_->show_deployment(state_.engine, (state_.has_model ? subject.deployment : sized).context);
  for (QWidget* part : std::initializer_list<QWidget*>{form_, start_}) {
    enable_if(part, state_.has_model && !state_.is_tuning,
              state_.has_model ? "Tuning is running. Wait for it, or press Cancel."
                               : "Tuning needs the model's weights. Load the model first.");
  }
  enable_if(use_, tuning != nullptr && tuning->chosen, "No search has finished yet.");
  status_->setText(status());
  problem_->set_message(state_.problem);
  QStringList warnings = texts(state_.warnings);
  if (tuning != nullptr) warnings << texts(tuning->notes) << texts(tuning->warnings());
  warnings_->set_message(warnings.join('\n'));
  show_table(sized);

  allocation_->set_chart(bit_allocation_chart(focus(), sized.context, form_->pinned(shape)));
  const Chart waiting{.title = {}, .placeholder = "Nothing has been measured yet."};
  Chart frontier =
      tuning != nullptr ? frontier_chart(focus(), *tuning, state_.measured.get()) : waiting;
  if (frontier.placeholder.empty()) frontier.hint = "click a point to use its plan";
  frontier_->set_chart(std::move(frontier), is_new ? Plot::Zoom::reset : Plot::Zoom::keep);
  for (const Side side : kSides) {
    sensitivities_[side]->set_chart(with_selected_layer(tuning == nullptr ? waiting
                                                        : is_new ? sensitivity_chart(*tuning, side)
                                                                 : sensitivities_[side]->chart()));
  }
}

QString TuneView::status() const {
  using enum Tuning::Stage;
  const Tuning* tuning = state_.tuning.get();
  if (tuning == nullptr || tuning->stage == ranked)
    return state_.is_surveying || state_.is_tuning ? "Predicting each layer's KL from gradients…"
                                                   : "";
  const QString left = text(rough_duration(tuning->expected_seconds));
  const QString trials =
      QString("%1 of %2 trials are done").arg(tuning->trials_done).arg(tuning->trials);
  const QString state =
      tuning->chosen ? QString("Done. Trials run: %1. Whole plans measured: %2.")
                           .arg(tuning->trials)
                           .arg(tuning->refinements.size())
      : !state_.is_tuning         ? trials + ". Tuning will take an estimated " + left + "."
      : tuning->stage == refining ? "Measuring whole plans near the predicted best…"
                                  : trials + ". About " + left + " to go.";
  return state + " " +
         text(joined_distinct(std::array{stock_sentence(*tuning), kept_tokens_sentence(*tuning),
                                         tuning_provenance(*tuning)}));
}

void TuneView::show_table(const Deployment& deployment) {
  std::vector<TuningRow> rows{{preset_cell(focus().labels, focus().active), &focus().plan,
                               state_.predicted_kl, state_.measured.get()}};
  if (const Tuning* tuning = state_.tuning.get(); tuning != nullptr && tuning->chosen)
    rows.push_back(tuning_row(*tuning, *tuning->chosen->quality, "The tuned plan"));
  table_->set_table(tuning_table(rows, deployment, state_.is_measuring ? "…" : kNoFigure));
}

}  // namespace kvlens
