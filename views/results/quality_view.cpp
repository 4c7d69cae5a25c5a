#include "views/results/quality_view.h"

#include <QTabWidget>
#include <cmath>

#include "views/theme.h"
#include "views/wording.h"

namespace kvlens {
namespace {

using Style = Series::Style;

constexpr size_t kStretches = 64;
/// Smaller figures are rounding, and would stretch the axis.
constexpr double kSmallestKl = 1e-7;

Series stretch_means(Series series, std::span<const double> kl) {
  const size_t length = ceil_div(kl.size(), kStretches);
  for (size_t first = 0; first < kl.size(); first += length) {
    const auto stretch = kl.subspan(first, std::min(length, kl.size() - first));
    const size_t middle = first + stretch.size() / 2;
    series.x.push_back(static_cast<double>(middle));
    series.y.push_back(mean_of(stretch));
  }
  return series;
}

}  // namespace

QualityView::QualityView()
    : table_(named("qualities", new FigureTable({"Preset", "Bits", "Mean KL", "95% interval", "p99",
                                                 "Maximum", "Top-1", "Perplexity"},
                                                true))) {
  table_->explain({"A click on a heading sorts", kBitsExplanation,
                   "KL from the exact model's next-token distribution, in nats, over all positions",
                   "Of the mean, bootstrapped over blocks of tokens",
                   "The KL that 1% of the positions exceed", "The largest KL at any position",
                   "How often both models' first choice is the same",
                   "Of the text, with this preset's cache"});
  auto* charts = new QHBoxLayout;
  charts->addWidget(by_position_, 5);
  charts->addWidget(proof_, 3);
  text_->setMinimumHeight(8 * fontMetrics().height());

  auto* predictions = new QWidget;
  auto* parts = new QVBoxLayout(predictions);
  parts->setContentsMargins(0, 8, 0, 0);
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

  connect(warnings_, &Notice::action_chosen, this, &QualityView::measuring_requested);
  connect(by_position_, &Plot::clicked, this,
          [this](double x) { text_->show_prediction_at(std::llround(x)); });
}

void QualityView::present(const Subject& subject, std::vector<SharedQuality> qualities,
                          bool is_running) {
  qualities_ = std::move(qualities);
  set_subject(subject, provenances().join(' '));
  show_table(is_running);
  show_notes(is_running);
  proof_->set_chart(proof_chart());

  double darkest = kSmallestKl;
  for (const SharedQuality& quality : qualities_) {
    if (quality && std::isfinite(quality->kl_p99)) darkest = std::max(darkest, quality->kl_p99);
  }
  const QString label = subject.labels[subject.active];
  by_position_->set_chart(position_chart(), Plot::Zoom::keep);
  text_title_->setText(label + ": tinted by KL, fully from " + number(darkest, 2) +
                       ". Hover over a token for both models' choices.");
  text_title_->setVisible(qualities_[subject.active] != nullptr);
  text_->present(qualities_[subject.active], label, darkest);
}

void QualityView::show_table(bool is_running) {
  std::vector<FigureTable::Row> rows;
  for (int i = 0; i < std::ssize(qualities_); ++i) {
    FigureTable::Row& row = rows.emplace_back(FigureTable::Row{{subject().labels[i], {}, i}});
    if (const Quality* quality = qualities_[i].get()) {
      const auto figure = [](double value) { return FigureTable::Cell{number(value), value}; };
      row.insert(row.end(),
                 {{QString::number(quality->bits_per_value, 'f', 2), quality->bits_per_value},
                  figure(quality->kl_mean),
                  {interval_text(quality->kl_interval), quality->kl_interval.high},
                  figure(quality->kl_p99),
                  figure(quality->kl_max),
                  {percent(quality->top1_agreement), quality->top1_agreement},
                  {number(quality->perplexity, 4), quality->perplexity}});
    }
    row.resize(table_->columnCount(), {is_running ? "…" : "–", 0});
  }
  table_->set_rows(rows);
}

QStringList QualityView::provenances() const {
  QStringList all;
  for (const SharedQuality& quality : qualities_) {
    if (!quality) continue;
    const Baseline& baseline = *quality->baseline;
    all << QString("Measured on %1 tokens of %2. The exact model's perplexity is %3.")
               .arg(QString::number(baseline.ids.size()), text(baseline.provenance),
                    number(baseline.perplexity, 4));
  }
  all.removeDuplicates();
  return all;
}

void QualityView::show_notes(bool is_running) {
  QStringList notes = provenances();
  QStringList warnings;
  for (int i = 0; i < std::ssize(qualities_); ++i) {
    const Quality* quality = qualities_[i].get();
    if (quality == nullptr) continue;
    for (const std::string& note : quality->fit_notes) notes << letter_of(i) + " · " + text(note);
    // The layer panel has the active plan's other warnings.
    if (quality->quantized_values == 0) warnings << letter_of(i) + " · Nothing was quantized.";
    if (std::isinf(quality->kl_mean) && !quality->warnings.empty())
      warnings << letter_of(i) + " · " + text(quality->warnings.back());
  }
  const bool is_stalled = !is_running && std::ranges::count(qualities_, nullptr) > 0;
  if (is_stalled) warnings << "Not every preset has been measured.";
  notes_->setText(notes.isEmpty() && is_running ? "Running the model…" : notes.join('\n'));
  warnings_->set_message(warnings.join('\n'), is_stalled ? "Measure" : "");
}

Chart QualityView::position_chart() const {
  Chart chart{.title = "KL by position",
              .x = {"Token", Axis::Scale::whole},
              .y = {"Nats", Axis::Scale::log, kSmallestKl}};
  const int active = subject().active;
  if (const Quality* quality = qualities_[active].get()) {
    const std::vector<double>& kl = quality->predictions.kl;
    chart.y.floor =
        std::max(std::isfinite(quality->kl_mean) ? quality->kl_mean / 1000 : 0, kSmallestKl);
    chart.series.push_back({letter_of(active) + ", each token",
                            theme::translucent(theme::series(active), 0.3), Style::dots,
                            counting(kl.size()), kl});
    const std::vector<int64_t>& starts = quality->baseline->window_starts;
    if (starts.size() > 1)
      chart.rules.push_back(
          {"New window", theme::kReference, true, {starts.begin() + 1, starts.end()}});
    if (quality->judged_from > 0)
      chart.shades.push_back(
          {"Fitted on", theme::kReference, {{0, static_cast<double>(quality->judged_from)}}});
  }
  for (int i = 0; i < std::ssize(qualities_); ++i) {
    if (!qualities_[i] || qualities_[i]->kl_max == 0) continue;
    chart.series.push_back(
        stretch_means({letter_of(i) + ", mean", theme::series(i)}, qualities_[i]->predictions.kl));
    chart.y.floor = std::min(chart.y.floor.value_or(0),
                             std::max(std::ranges::min(chart.series.back().y), kSmallestKl));
  }
  if (chart.series.empty()) chart.placeholder = "Nothing has been measured yet.";
  return chart;
}

Chart QualityView::proof_chart() const {
  Chart chart{.title = "Values quantized",
              .x = {"Layer", Axis::Scale::whole},
              .y = {"Thousands"},
              .shades = {selected_layer()}};
  const Quality* quality = qualities_[subject().active].get();
  if (quality == nullptr) return {.title = chart.title, .placeholder = "Not counted yet."};
  const std::vector<int64_t>& counts = quality->predictions.log.quantized_values;
  Series bars{"Values quantized", theme::series(subject().active), Style::bars, layer_indices()};
  for (const int64_t count : counts) bars.y.push_back(static_cast<double>(count) / 1000);
  chart.series.push_back(std::move(bars));
  chart.legend = QString("%1 · %2 counted as the model ran")
                     .arg(letter_of(subject().active))
                     .arg(quality->quantized_values);
  chart.hover = [this, counts](QPointF pointer) {
    const int layer = nearest_layer(pointer.x());
    return QString("Layer %1: %2 values")
        .arg(subject().plan.layers[layer].shape.index)
        .arg(counts[layer]);
  };
  return chart;
}

}  // namespace kvlens
