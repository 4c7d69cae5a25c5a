#include "views/results/latency_view.h"

#include "views/theme.h"
#include "views/wording.h"

namespace kvlens {
namespace {

using Along = LatencyRequest::Along;

const Timing kNotTimed{qQNaN(), qQNaN(), qQNaN()};

QString title_of(Operation operation) { return capitalized(text(name_of(operation))); }

QString timing_text(const LayerLatency& layer, Operation operation) {
  const std::optional<Timing>& timing = layer[operation];
  if (!timing) return "not timed: " + text(layer.gap);
  return QString("%1 (%2 to %3), %4 GB/s%5")
      .arg(duration(timing->median), duration(timing->low), duration(timing->high),
           number(timing->gigabytes_per_second(), 4),
           operation == Operation::attend && !layer.fused ? ", decoding first" : "");
}

QString path_of(const PlanLatency& plan) {
  const auto decoding = std::ranges::count(plan.layers, false, &LayerLatency::fused);
  if (!plan.total(Operation::attend)) return number(qQNaN());
  if (decoding == 0) return "direct";
  return plan.layers[plan.typical_layer].fused ? "some decode first" : "decodes first";
}

FigureTable::Row figures_of(FigureTable::Cell name, const PlanLatency& plan,
                            const Latency& latency) {
  FigureTable::Row row{std::move(name)};
  for (const Operation operation : kOperations) {
    const Timing total = plan.total(operation).value_or(kNotTimed);
    row.push_back({duration(total.median), total.median});
  }
  const Timing attend = plan.total(Operation::attend).value_or(kNotTimed);
  const double spread = (attend.high - attend.low) / attend.median;
  const double speed =
      latency.unquantized.total(Operation::attend).value_or(kNotTimed).median / attend.median;
  row.push_back({percent(spread), spread});
  row.push_back({number(speed) + (qIsNaN(speed) ? "" : "×"), speed});
  row.push_back({path_of(plan)});
  return row;
}

}  // namespace

LatencyView::LatencyView()
    : table_(named("latencies", new FigureTable({"All layers", "Encode", "Decode", "Attend",
                                                 "Spread", "Speed", "Attention"},
                                                true))) {
  along_->addItems({"Plot against context length", "Plot against batch"});
  for (QComboBox* box : {batch_, context_}) box->setSizeAdjustPolicy(QComboBox::AdjustToContents);
  for (QComboBox* box : {batch_, context_, along_})
    connect(box, &QComboBox::currentIndexChanged, this, &LatencyView::request_changed);
  auto* again = named("measure_again", new QPushButton("Measure again"));
  again->setToolTip("Forgets these timings, and takes them on this machine");
  connect(again, &QPushButton::clicked, this, &LatencyView::remeasure_requested);

  const QStringList explanations{
      "Medians summed over all layers, at this batch and length. Ignored layers hold bf16.",
      "Writing every token's key and value into the cache; for bf16, a copy",
      "Reading them all back to bf16",
      "Attention for one new token in each sequence",
      "Attention's interquartile range, over its median",
      "Attention's speed, with that of bf16 as 1",
      "Whether it reads the cache directly, or first decodes all of it to bf16"};
  table_->explain(explanations);

  column()->addLayout(row_of({batch_, context_, along_, nullptr, again}));
  column()->addWidget(method_);
  column()->addWidget(gaps_);
  column()->addWidget(table_);
  column()->addLayout(row_of({curves_[0], curves_[1], curves_[2]}), 3);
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
          static_cast<Along>(along_->currentIndex())};
}

int LatencyView::end_of_controls() const {
  return batch_->mapTo(this, QPoint(0, batch_->height())).y();
}

void LatencyView::present(const Subject& subject, std::span<const Plan> plans,
                          const Latency& latency) {
  set_subject(subject,
              QString("Measured on %1, with KV Lens's kernels and synthetic data, around %2.")
                  .arg(text(latency.device_name), workload_text(latency.request.workload.batch,
                                                                latency.request.workload.tokens)));
  method_->setText(method_of(plans, latency));
  std::vector<FigureTable::Row> rows{figures_of({kUnquantized}, latency.unquantized, latency)};
  QStringList gaps;
  for (int i = 0; i < std::ssize(latency.plans); ++i) {
    const PlanLatency& plan = latency.plans[i];
    rows.push_back(figures_of({subject.labels[i], {}, i}, plan, latency));
    for (const auto* layers : {&plan.layers, &plan.curve}) {
      for (const LayerLatency& layer : *layers) {
        if (!layer.gap.empty()) gaps << text(layer.gap);
      }
    }
  }
  table_->set_rows(rows);
  gaps.removeDuplicates();
  gaps_->set_message(gaps.isEmpty() ? "" : "Some points were not timed: " + gaps.join("; ") + ".");
  for (const Operation operation : kOperations)
    curves_[static_cast<size_t>(operation)]->set_chart(curve_chart(latency, operation));
  shares_->set_chart(share_chart(latency));
}

QString LatencyView::method_of(std::span<const Plan> plans, const Latency& latency) const {
  const LayerShape& shape =
      subject().plan.layers[latency.plans[subject().active].typical_layer].shape;
  const bool leaves_out = std::ranges::any_of(plans, [](const Plan& plan) {
    return std::ranges::any_of(plan.layers, [&](const LayerPlan& layer) {
      return layer.quantized() &&
             (layer.arithmetic.is_lossy() || keep_of(layer.codecs.key, plan.keep) != Keep() ||
              keep_of(layer.codecs.value, plan.keep) != Keep());
    });
  });
  return QString(
             "These are KV Lens's own kernels, not an engine's. Measured on %1, "
             "with synthetic data in pages of the model's shape: %2. %3 "
             "The floor is estimated from the bytes and a measured copy, at %4 GB/s.%5")
      .arg(text(latency.device_name), text(heads_text(shape)),
           latency.device == Device::cuda ? "L2 is cleared before each run."
                                          : "Small layers stay in the CPU's caches.",
           number(latency.copy.gigabytes_per_second(), 4),
           leaves_out ? " Kept tokens and 8-bit arithmetic are not timed." : "");
}

Chart LatencyView::curve_chart(const Latency& latency, Operation operation) const {
  const bool by_context = latency.request.along == Along::context;
  std::vector<double> x;
  x.reserve(latency.curve.size());
  for (const Workload workload : latency.curve)
    x.push_back(static_cast<double>(by_context ? workload.tokens : workload.batch));
  const auto line = [&](const QString& name, const QColor& colour, const PlanLatency& plan) {
    Series series{name, colour, Series::Style::line, x};
    for (const LayerLatency& layer : plan.curve) {
      const Timing timing = layer[operation].value_or(kNotTimed);
      series.y.push_back(1e6 * timing.median);
      series.low.push_back(1e6 * timing.low);
      series.high.push_back(1e6 * timing.high);
    }
    return series;
  };

  Chart chart{.title = title_of(operation) + ", one layer",
              .x = {by_context ? "Context length" : "Batch", Axis::Scale::doubling},
              .y = {"µs", Axis::Scale::log},
              .series = {line(kUnquantized, theme::kReference, latency.unquantized)}};
  for (int i = 0; i < std::ssize(latency.plans); ++i)
    chart.series.push_back(line(letter_of(i), theme::series(i), latency.plans[i]));
  const int active = subject().active;
  Series floor{letter_of(active) + "'s floor", theme::series(active), Series::Style::dashes, x};
  for (const LayerLatency& layer : latency.plans[active].curve) {
    const std::optional<Timing>& timing = layer[operation];
    floor.y.push_back(timing ? 1e6 * latency.floor_seconds(timing->bytes) : qQNaN());
  }
  chart.series.push_back(floor);
  Series estimate{letter_of(active) + ", estimated", palette().text().color(),
                  Series::Style::dashes, x};
  for (const LayerLatency& layer : latency.plans[active].curve)
    estimate.y.push_back(1e6 * layer.estimate.value_or(qQNaN()));
  if (operation == Operation::attend && !qIsNaN(estimate.y.front()))
    chart.series.push_back(estimate);

  if (std::ranges::all_of(floor.y, [](double y) { return qIsNaN(y); }))
    chart.placeholder = "Not timed.";
  chart.hover = [=](QPointF pointer) {
    const auto nearest = std::ranges::min_element(
        x, {}, [&](double at) { return std::abs(std::log(at / pointer.x())); });
    const size_t point = nearest - x.begin();
    QStringList lines{
        workload_text(latency.curve[point].batch, latency.curve[point].tokens) +
            ": median (quartiles)",
        kUnquantized + ": " + timing_text(latency.unquantized.curve[point], operation)};
    for (int i = 0; i < std::ssize(latency.plans); ++i)
      lines << letter_of(i) + ": " + timing_text(latency.plans[i].curve[point], operation);
    lines << floor.name + ", estimated: " + duration(floor.y[point] / 1e6);
    if (operation == Operation::attend && !qIsNaN(estimate.y[point]))
      lines << estimate.name + ": " + duration(estimate.y[point] / 1e6);
    return lines.join('\n');
  };
  return chart;
}

Chart LatencyView::share_chart(const Latency& latency) const {
  const PlanLatency& plan = latency.plans[subject().active];
  Chart chart{.title = QString("Each layer's share of attention under %1, at %2")
                           .arg(subject().labels[subject().active],
                                workload_text(latency.request.workload.batch,
                                              latency.request.workload.tokens)),
              .x = {"Layer", Axis::Scale::whole},
              .y = {"%"},
              .series = {{"Quantized", theme::series(subject().active), Series::Style::bars,
                          layer_indices()},
                         {kUnquantized, theme::kReference, Series::Style::bars, layer_indices()}},
              .shades = {selected_layer()}};
  const std::optional<Timing> total = plan.total(Operation::attend);
  if (!total) return {.title = chart.title, .placeholder = "Not every layer could be timed."};
  for (size_t i = 0; i < plan.layers.size(); ++i) {
    const double share = 100 * plan.layers[i][Operation::attend].value().median / total->median;
    const bool is_quantized = subject().plan.layers[i].is_coded();
    chart.series[0].y.push_back(is_quantized ? share : 0);
    chart.series[1].y.push_back(is_quantized ? 0 : share);
  }
  chart.hover = [this, plan](QPointF pointer) {
    const int layer = nearest_layer(pointer.x());
    QStringList lines{QString("Layer %1").arg(subject().plan.layers[layer].shape.index)};
    for (const Operation operation : kOperations) {
      lines << QString("%1: %2 of all; %3")
                   .arg(title_of(operation),
                        percent(plan.layers[layer][operation].value().median /
                                plan.total(operation).value().median),
                        timing_text(plan.layers[layer], operation));
    }
    return lines.join('\n');
  };
  return chart;
}

}  // namespace kvlens
