#include "views/results/compare_view.h"

#include <QRegularExpression>
#include <cmath>

#include "core/base/text.h"
#include "views/theme.h"
#include "views/wording.h"

namespace kvlens {
namespace {

using Style = Series::Style;

/// Lighter weights cannot matter, and would stretch the axis over dozens of decades.
constexpr double kLightestWeight = 1e-6;
constexpr size_t kMostTokensShown = 384;

QStringList table_headings(const LayerShape& layer) {
  QStringList headings{"Preset", "Bits", "Memory"};
  for (const Metric metric : kMetrics) headings << title_of(metric, layer);
  headings << "Logit bias"
           << "Logit variance";
  return headings.replaceInStrings(QRegularExpression(R"( (?=\S+$))"), "\n");
}

/// Keeps the choice unless the number of presets has changed.
void offer_presets(QComboBox* choice, int count, int initial) {
  if (choice->count() == count) return;
  choice->clear();
  for (int preset = 0; preset < count; ++preset) choice->addItem(letter_of(preset));
  choice->setCurrentIndex(std::min(initial, count - 1));
  choice->setEnabled(count > 1);
}

QVBoxLayout* with_controls(QWidget* plot, std::initializer_list<QWidget*> controls) {
  auto* column = new QVBoxLayout;
  column->setSpacing(0);
  column->addWidget(plot, 1);
  column->addLayout(row_of(controls));
  return column;
}

}  // namespace

CompareView::CompareView()
    : table_(named("comparison", new FigureTable(table_headings({}), true))) {
  for (int i = 0; i < kMaxCompared; ++i)
    map_grid_->addWidget(maps_[i] = named("preset_map", selecting(new HeatMap)), i / 2, i % 2);
  map_grid_->setColumnStretch(0, 13);
  QStringList explanations{"A click on a heading sorts", kBitsExplanation,
                           "The encoded bytes at this length"};
  for (const Metric metric : kMetrics) explanations << explanation_of(metric);
  table_->explain(explanations << kLogitBias << kLogitVariance);
  auto* charts = new QGridLayout;
  charts->addLayout(
      with_controls(difference_, {nullptr, minuend_, new QLabel("minus"), subtrahend_, nullptr}), 0,
      0);
  charts->addWidget(by_layer_, 0, 1);
  charts->addWidget(by_bits_, 1, 0);
  charts->addLayout(
      with_controls(attention_, {nullptr, new QLabel("Query at token"), query_, nullptr}), 1, 1);
  for (const int index : {0, 1}) {
    charts->setRowStretch(index, 1);
    charts->setColumnStretch(index, 1);
  }
  column()->addWidget(table_);
  column()->addWidget(notes_);
  column()->addLayout(map_grid_, 2);
  column()->addLayout(charts, 5);

  for (QComboBox* choice : {minuend_, subtrahend_}) {
    connect(choice, &QComboBox::activated, this, &CompareView::show_difference);
  }
  query_->setSizeAdjustPolicy(QComboBox::AdjustToContents);
  connect(query_, &QComboBox::activated, this, [this](int query) {
    Selection next = subject().selection;
    next.query = query;
    emit selection_requested(next);
  });
}

void CompareView::present(const Subject& subject, std::vector<Analysis> analyses,
                          const std::optional<AttentionWeights>& weights,
                          std::span<const int64_t> query_tokens) {
  set_subject(subject);
  analyses_ = std::move(analyses);
  offer_presets(minuend_, static_cast<int>(analyses_.size()), 0);
  offer_presets(subtrahend_, static_cast<int>(analyses_.size()), 1);
  QStringList queries;
  for (const int64_t token : query_tokens) queries << QString::number(token);
  set_items(query_, queries, subject.selection.query);
  query_->setEnabled(!query_tokens.empty());

  show_table();
  show_maps();
  show_difference();
  by_layer_->set_chart(layer_chart());
  by_bits_->set_chart(rate_chart());
  attention_->set_chart(attention_chart(weights));
}

void CompareView::show_table() {
  std::vector<FigureTable::Row> rows;
  QStringList notes;
  for (int i = 0; i < std::ssize(analyses_); ++i) {
    const Footprint size = footprint(analyses_[i].plan, analyses_[i].tokens);
    rows.push_back({{subject().labels[i], {}, i},
                    {QString::number(size.bits_per_value(), 'f', 2), size.bits_per_value()},
                    {text(byte_size(size.bytes)), static_cast<double>(size.bytes)}});
    for (const Metric metric : kMetrics) {
      const std::optional<double> mean = analyses_[i].mean(metric);
      rows.back().push_back({number(mean.value_or(qQNaN())), mean.value_or(0)});
    }
    const std::optional<double> bias = analyses_[i].mean_where_quantized(&LayerErrors::logit_bias);
    const std::optional<double> variance =
        analyses_[i].mean_where_quantized(&LayerErrors::logit_variance);
    rows.back().push_back(
        {bias ? QString::number(100 * *bias, 'f', 2) + "%" : "–", bias.value_or(0)});
    rows.back().push_back({number(variance.value_or(qQNaN())), variance.value_or(0)});
    for (const std::string& note : analyses_[i].fit_notes())
      notes << letter_of(i) + " · " + text(note);
  }
  table_->setHorizontalHeaderLabels(table_headings(subject().layer().shape));
  table_->set_rows(rows);
  notes_->setText(notes.join('\n'));
  notes_->setVisible(!notes.isEmpty());
  table_->setToolTip(tooltip(subject().provenance() +
                             ".\nErrors are means over all layers and heads; the logit "
                             "figures, over the quantized ones."));
}

void CompareView::show_maps() {
  const Metric metric = subject().selection.metric;
  std::vector<Map> maps;
  for (int i = 0; i < std::ssize(analyses_); ++i) {
    maps.push_back(layer_map(subject().labels[i], analyses_[i].plan,
                             [&](size_t layer) { return analyses_[i].errors(layer)[metric]; }));
    maps.back().legend = subject().title(metric) + ", measured";
  }
  share_scale(maps, ColourScale::Kind::log);
  map_grid_->setColumnStretch(1, maps.size() > 1 ? 15 : 0);  // with room for the scale
  for (int i = 0; i < kMaxCompared; ++i) {
    maps_[i]->setVisible(i < std::ssize(maps));
    if (i >= std::ssize(maps)) continue;
    maps[i].shows_scale = i % 2 == 1 || maps.size() == 1;
    maps_[i]->set_map(std::move(maps[i]));
  }
}

void CompareView::show_difference() {
  if (analyses_.size() < 2) {
    return difference_->set_map(
        {.title = "Difference", .placeholder = "Add a second preset on the left to compare."});
  }
  const Metric metric = subject().selection.metric;
  const Analysis& first = analyses_[minuend_->currentIndex()];
  const Analysis& second = analyses_[subtrahend_->currentIndex()];
  Plan both = first.plan;  // a layer is marked only if both presets ignore it
  for (size_t layer = 0; layer < both.layers.size(); ++layer) {
    both.layers[layer].ignored &= second.plan.layers[layer].ignored;
  }
  Map map = layer_map(
      QString("%1, %2 minus %3")
          .arg(subject().title(metric), minuend_->currentText(), subtrahend_->currentText()),
      both,
      [&](size_t layer) { return difference(first.errors(layer), second.errors(layer), metric); });
  map.legend = QString("Red: %1 is worse. Blue: %2 is worse.")
                   .arg(minuend_->currentText(), subtrahend_->currentText());
  share_scale(std::span(&map, 1), ColourScale::Kind::diverging);
  difference_->set_map(std::move(map));
}

Chart CompareView::layer_chart() const {
  const Metric metric = subject().selection.metric;
  Chart chart{.title = subject().title(metric) + " by layer",
              .x = {"Layer", Axis::Scale::whole},
              .y = {"Mean over heads", Axis::Scale::log},
              .shades = {selected_layer()}};
  for (int i = 0; i < std::ssize(analyses_); ++i) {
    Series& series = chart.series.emplace_back(
        Series{letter_of(i), theme::series(i), Style::line, layer_indices()});
    for (size_t layer = 0; layer < series.x.size(); ++layer) {
      const bool quantized = analyses_[i].plan.layers[layer].quantized();
      series.y.push_back(quantized ? analyses_[i].errors(layer).mean(metric).value_or(qQNaN())
                                   : qQNaN());
    }
  }
  return chart;
}

Chart CompareView::rate_chart() const {
  Chart chart{.title = "Error against real bits per value",
              .x = {"Bits per value, with scales"},
              .y = {"nmse", Axis::Scale::log},
              .legend = "● keys,  ■ values,  ◆ whole cache,  ╍ 4⁻ᵇ bound"};
  struct Point {
    QString name;
    RateDistortion at;
  };
  std::vector<Point> points;
  const auto add = [&](int preset, const QString& part, Style style,
                       std::optional<RateDistortion> at) {
    if (!at || at->nmse == 0) return;
    points.push_back({subject().labels[preset] + ", " + part, *at});
    chart.series.push_back(
        {points.back().name, theme::series(preset), style, {at->bits_per_value}, {at->nmse}});
  };
  for (int i = 0; i < std::ssize(analyses_); ++i) {
    add(i, "whole cache", Style::diamonds, rate_distortion(analyses_[i]));
    add(i, "values of quantized layers", Style::squares,
        rate_distortion(analyses_[i], Side::value));
    add(i, "keys of quantized layers", Style::circles, rate_distortion(analyses_[i], Side::key));
  }
  if (points.empty()) return {.title = chart.title, .placeholder = "Nothing was quantized."};

  const auto [fewest, most] =
      std::ranges::minmax(points, {}, [](const Point& p) { return p.at.bits_per_value; });
  const std::vector<double> ends{fewest.at.bits_per_value - 0.5, most.at.bits_per_value + 0.5};
  Series bound{"Bound for random vectors",
               theme::kReference,
               Style::dashes,
               ends,
               {distortion_bound(ends[0]), distortion_bound(ends[1])}};
  chart.series.insert(chart.series.begin(), std::move(bound));
  chart.hover = [points](QPointF pointer) {
    const Point& nearest = *std::ranges::min_element(points, {}, [&](const Point& p) {
      return std::hypot(p.at.bits_per_value - pointer.x(),
                        std::log(p.at.nmse / pointer.y()) / std::log(4));
    });
    return nearest.name + QString("\n%1 bits, nmse %2\nBound for random vectors: %3")
                              .arg(number(nearest.at.bits_per_value, 4), number(nearest.at.nmse, 6),
                                   number(distortion_bound(nearest.at.bits_per_value)));
  };
  return chart;
}

Chart CompareView::attention_chart(const std::optional<AttentionWeights>& weights) const {
  Chart chart{.title = QString("Attention weights of layer %1, head %2")
                           .arg(subject().layer().shape.index)
                           .arg(subject().selection.head),
              .x = {"Token", Axis::Scale::whole},
              .y = {"Weight", Axis::Scale::log, kLightestWeight}};
  if (!weights) {
    chart.placeholder = "This needs the layer's queries and keys, which were not kept.";
    return chart;
  }
  const std::vector<size_t> shown = weights->heaviest(kMostTokensShown);
  const auto add = [&](Series series, const std::vector<double>& values) {
    for (const size_t offset : shown) {
      series.x.push_back(static_cast<double>(weights->tokens.begin + offset));
      series.y.push_back(values[offset]);
    }
    chart.series.push_back(std::move(series));
  };
  add({"Exact", theme::kReference, Style::area}, weights->exact);
  for (int i = 0; i < std::ssize(weights->by_plan); ++i) {
    add({letter_of(i), theme::series(i), Style::dots}, weights->by_plan[i]);
  }
  if (shown.size() < weights->exact.size()) {
    chart.y.label =
        QString("Heaviest of each %1").arg(ceil_div(weights->exact.size(), kMostTokensShown));
  }
  return chart;
}

}  // namespace kvlens
