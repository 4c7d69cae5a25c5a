#include "views/results/tune_view.h"

#include "core/base/text.h"
#include "core/plan/preset/footprint.h"
#include "views/results/tune_charts.h"
#include "views/wording.h"

namespace kvlens {

TuneView::TuneView()
    : table_(named("tune_figures", new FigureTable({"Plan", "Bits", "Cache", "Predicted KL",
                                                    "Measured KL", "95% interval"},
                                                   false))) {
  table_->explain({"", kBitsExplanation, "The encoded bytes of one sequence",
                   "The sum of each layer's own cost", "Of the whole plan, on held-out text",
                   "Of the measured KL"});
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
    if (form_->isEnabled()) form_->toggle_pin(shape_.layers[nearest_layer(x)].index, shape_);
  });
}

void TuneView::choose(int series, int index) {
  const std::shared_ptr<const Tuning> tuning = state_.tuning;  // which the signal may replace
  if (series == kPredicted) emit preset_chosen(tuning->space->preset(tuning->frontier[index].pick));
  if (series == kBuiltIn) emit preset_chosen(tuning->built_ins[index].preset);
  if (series == kChosen) emit preset_chosen(tuning->chosen.value().preset);
}

void TuneView::present(const Subject& subject, const ModelShape& shape, State state) {
  set_subject(subject, state.tuning ? "Measured on " + text(state.tuning->provenance) + "."
                                    : "Nothing is measured.");
  shape_ = shape;
  const bool is_new = std::exchange(state_, std::move(state)).tuning != state_.tuning;
  const Tuning* tuning = state_.tuning.get();
  form_->setEnabled(state_.has_model && !state_.is_tuning);
  start_->setEnabled(form_->isEnabled());
  use_->setEnabled(tuning != nullptr && tuning->chosen);
  status_->setText(status());
  problem_->set_message(state_.problem);
  warnings_->set_message(tuning != nullptr ? text(joined(tuning->warnings(), "\n")) : "");
  show_table();

  allocation_->set_chart(allocation_chart(subject.plan,
                                          tuning != nullptr ? tuning->goal.context : subject.tokens,
                                          form_->pinned(shape)));
  const Chart waiting{.title = {}, .placeholder = "Nothing has been measured yet."};
  frontier_->set_chart(
      tuning != nullptr ? frontier_chart(*tuning, state_.measured.get(), subject.active) : waiting,
      is_new ? Plot::Zoom::reset : Plot::Zoom::keep);
  for (const Side side : kSides) {
    Chart chart = tuning == nullptr                    ? waiting
                  : is_new || palette() != drawn_with_ ? sensitivity_chart(*tuning, side)
                                                       : sensitivities_[side]->chart();
    chart.shades = {selected_layer()};
    sensitivities_[side]->set_chart(std::move(chart));
  }
  drawn_with_ = palette();
}

QString TuneView::status() const {
  using enum Tuning::Stage;
  const Tuning* tuning = state_.tuning.get();
  if (tuning == nullptr || tuning->stage == ranked)
    return state_.is_surveying || state_.is_tuning
               ? "Measuring attention error and the noise floor…"
               : "";
  const QString left = text(rough_duration(tuning->expected_seconds));
  const QString trials =
      QString("%1 of %2 trials are done").arg(tuning->trials_done).arg(tuning->trials);
  const QString state =
      tuning->chosen ? QString("Trials: %1. Whole plans compared: %2.")
                           .arg(tuning->trials)
                           .arg(tuning->refinements.size())
      : !state_.is_tuning         ? trials + ". Tuning will take an estimated " + left + "."
      : tuning->stage == refining ? "Measuring whole plans near the predicted best…"
                                  : trials + "; an estimated " + left + " to go.";
  return state + QString(" Measured on %1, with %2 tokens held out. Sizes are at %3 tokens.")
                     .arg(text(tuning->provenance), QString::number(tuning->split.held_out.size()),
                          QString::number(tuning->goal.context));
}

void TuneView::show_table() {
  const Tuning* tuning = state_.tuning.get();
  const auto row_for = [&](FigureTable::Cell name, const Plan& plan,
                           std::optional<double> predicted, const Quality* measured) {
    const Footprint size =
        footprint(plan, tuning != nullptr ? tuning->goal.context : subject().tokens);
    const QString missing = state_.is_measuring ? "…" : "–";
    return FigureTable::Row{
        std::move(name),
        {QString::number(size.bits_per_value(), 'f', 2), 0},
        {text(byte_size(size.bytes)), 0},
        {number(predicted.value_or(qQNaN())), 0},
        {measured != nullptr ? number(measured->kl_mean) : missing, 0},
        {measured != nullptr ? interval_text(measured->kl_interval) : missing, 0}};
  };
  std::vector<FigureTable::Row> rows{
      row_for({subject().labels[subject().active], {}, subject().active}, subject().plan,
              state_.predicted_kl, state_.measured.get())};
  if (tuning != nullptr && tuning->chosen) {
    const Quality& quality = *tuning->chosen->quality;
    rows.push_back(row_for({"The tuned plan"}, quality.plan,
                           tuning->sensitivities.predicted_kl(quality.plan), &quality));
  }
  table_->set_rows(rows);
}

}  // namespace kvlens
