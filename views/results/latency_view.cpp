#include "views/results/latency_view.h"

#include "views/theme.h"
#include "views/wording.h"

namespace kvlens {
namespace {

void add_figures(FigureTable::Row& row, const std::optional<Timing>& timing) {
  if (!timing) {
    row.insert(row.end(), 3, {number(qQNaN()), 0});
    return;
  }
  const double spread = (timing->high - timing->low) / timing->median;
  row.push_back({duration(timing->median), timing->median});
  row.push_back({QString("%1%").arg(100 * spread, 0, 'f', 1), spread});
  row.push_back(
      {QString::number(timing->gigabytes_per_second(), 'f', 1), timing->gigabytes_per_second()});
}

QString timing_text(const std::optional<CodecTiming>& layer, Timing CodecTiming::*operation) {
  if (!layer) return "not quantized";
  const Timing& timing = (*layer).*operation;
  return QString("%1 (%2 to %3), %4 GB/s")
      .arg(duration(timing.median), duration(timing.low), duration(timing.high))
      .arg(timing.gigabytes_per_second(), 0, 'f', 1);
}

}  // namespace

LatencyView::LatencyView()
    : table_(named("latencies", new FigureTable({"Preset", "Layers", "Encode", "Spread", "GB/s",
                                                 "Decode", "Spread", "GB/s"},
                                                true))) {
  auto* again = named("measure_again", new QPushButton("Measure again"));
  connect(again, &QPushButton::clicked, this, &LatencyView::remeasure_requested);
  table_->setToolTip(
      "Medians summed over the quantized layers. Spread is the interquartile range over the "
      "median. "
      "Bandwidth counts bytes read plus written.");
  QHBoxLayout* heading = row_of({method_, again});
  heading->setStretch(0, 1);
  column()->addLayout(heading);
  column()->addWidget(table_);
  column()->addWidget(encode_, 1);
  column()->addWidget(decode_, 1);
}

void LatencyView::present(const Subject& subject, const std::vector<PlanLatency>& latencies,
                          Device device) {
  set_subject(subject);
  method_->setText(subject.provenance() + ", after a warm-up, " +
                   (device == Device::cuda
                        ? "with events and with L2 cleared before each run."
                        : "by the clock; small layers stay in the CPU's caches.") +
                   " These are KV Lens's own kernels, not an engine's.");

  std::vector<FigureTable::Row> rows;
  for (int i = 0; i < std::ssize(latencies); ++i) {
    const auto layers = std::ranges::count_if(latencies[i].layers,
                                              [](const auto& layer) { return layer.has_value(); });
    rows.push_back(
        {{subject.labels[i], {}, i}, {QString::number(layers), static_cast<double>(layers)}});
    const std::optional<CodecTiming> total = latencies[i].total();
    add_figures(rows.back(), total ? std::optional(total->encode) : std::nullopt);
    add_figures(rows.back(), total ? std::optional(total->decode) : std::nullopt);
  }
  table_->set_rows(rows);
  encode_->set_chart(chart_of("Encode", latencies, &CodecTiming::encode));
  decode_->set_chart(chart_of("Decode", latencies, &CodecTiming::decode));
}

Chart LatencyView::chart_of(const QString& title, const std::vector<PlanLatency>& latencies,
                            Timing CodecTiming::*operation) const {
  Chart chart{.title = title + " a layer's keys and values: median and quartiles",
              .x = {"Layer", Axis::Scale::whole},
              .y = {"µs"},
              .shades = {selected_layer()}};
  for (int i = 0; i < std::ssize(latencies); ++i) {
    Series series{subject().labels[i], theme::series(i), Series::Style::line, layer_indices()};
    for (const std::optional<CodecTiming>& layer : latencies[i].layers) {
      const Timing timing = layer ? (*layer).*operation : Timing{qQNaN(), qQNaN(), qQNaN()};
      series.y.push_back(1e6 * timing.median);
      series.low.push_back(1e6 * timing.low);
      series.high.push_back(1e6 * timing.high);
    }
    chart.series.push_back(std::move(series));
  }
  if (std::ranges::none_of(latencies,
                           [](const PlanLatency& plan) { return plan.total().has_value(); })) {
    chart.placeholder = "No layer is quantized, so there is nothing to time.";
  }
  chart.hover = [this, latencies, operation](QPointF pointer) {
    const int layer = nearest_layer(pointer.x());
    QStringList lines{QString("Layer %1").arg(subject().plan.layers[layer].shape.index)};
    for (int i = 0; i < std::ssize(latencies); ++i) {
      lines << letter_of(i) + ": " + timing_text(latencies[i].layers[layer], operation);
    }
    return lines.join('\n');
  };
  return chart;
}

}  // namespace kvlens
