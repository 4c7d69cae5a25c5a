#include "views/results/estimate_view.h"

#include "core/base/text.h"
#include "views/theme.h"

namespace kvlens {
namespace {

constexpr double kGibibyte = 0x1p30;

double decode_milliseconds(const OutlookPoint& point) {
  return point.decode ? 1e3 * point.decode->attention.seconds() : qQNaN();
}

double prefill_milliseconds(const OutlookPoint& point) {
  return point.prefill ? 1e3 * point.prefill->attention.seconds() : qQNaN();
}

FigureTable::Cell about(const QString& figure, double value) {
  return {qIsNaN(value) ? number(value) : "≈ " + figure, value};
}

FigureTable::Row figures_of(FigureTable::Cell name, const PlanOutlook& plan) {
  const OutlookPoint& point = plan.chosen;
  FigureTable::Row row{std::move(name),
                       {text(byte_size(point.bytes)), static_cast<double>(point.bytes)}};
  for (const auto count : {&Capacity::sequences, &Capacity::tokens}) {
    const int64_t fitting = plan.capacity.value_or(Capacity()).*count;
    row.push_back(about(QLocale(QLocale::English).toString(qlonglong{fitting}),
                        plan.capacity ? static_cast<double>(fitting) : qQNaN()));
  }
  const PassCost decode = point.decode.value_or(PassCost());
  for (const double seconds :
       {decode.quantize.seconds() + decode.cache_write.seconds(), decode.attention.seconds()}) {
    row.push_back(about(duration(seconds), point.decode ? seconds : qQNaN()));
  }
  row.push_back({point.decode ? text(name_of(decode.attention.bound())) : number(qQNaN())});
  const double prefill = prefill_milliseconds(point) / 1e3;
  row.push_back(about(duration(prefill), prefill));
  return row;
}

QString method_of(const Outlook& outlook) {
  QString words =
      "Nothing here is measured. Sizes are those of the encoded bytes; figures with ≈ and dashed "
      "lines are estimated from the GPU's profile, for kernels that read the packed cache.";
  if (outlook.plans.empty()) return words;
  if (const std::optional<Capacity>& fit = outlook.plans.front().capacity) {
    words += QString(" Weights of about %1 leave %2 in %3% of each GPU.")
                 .arg(text(byte_size(fit->weight_bytes)), text(byte_size(fit->room_bytes)))
                 .arg(100 * outlook.deployment.utilization);
  }
  return words;
}

}  // namespace

EstimateView::EstimateView(const QString& device_name)
    : form_(new DeploymentForm(device_name)),
      table_(named("estimates",
                   new FigureTable({"All layers", "Cache\na GPU", "Sequences\nthat fit",
                                    "Tokens\nthat fit", "Quantize\nand write", "Decode\nattention",
                                    "Bound\nby", "Prefill\nattention"},
                                   true))) {
  const QStringList explanations{
      "Each figure covers all layers, at this batch and length",
      "The batch's cache on each GPU, with any recurrent state",
      "How many sequences of this length fit beside the weights",
      "How many tokens fit beside the weights, in sequences of this length",
      "Quantizing one new token of each sequence, and writing it to the cache",
      "Attention for one new token of each sequence",
      "What limits most of that attention: memory bandwidth, matrix units or vector units",
      "Attention for one whole sequence"};
  table_->explain(explanations);
  for (QWidget* part : std::array<QWidget*, 4>{form_, method_, remarks_, table_})
    column()->addWidget(part);
  column()->addLayout(row_of({memory_, decode_, prefill_}), 3);
  column()->addWidget(layers_, 2);
}

void EstimateView::present(const Subject& subject, const Outlook& outlook) {
  set_subject(subject,
              QString("Estimated for %1 × %2, with a batch of %3.")
                  .arg(QString::number(outlook.deployment.gpus), text(outlook.deployment.gpu.title),
                       QString::number(outlook.deployment.batch)));
  method_->setText(method_of(outlook));
  remarks_->set_message(text(joined(outlook.remarks, "\n")));
  std::vector<FigureTable::Row> rows;
  for (const PlanOutlook& plan : outlook.plans) {
    const int preset = static_cast<int>(rows.size()) - 1;
    rows.push_back(figures_of(preset < 0 ? FigureTable::Cell{kUnquantized}
                                         : FigureTable::Cell{subject.labels[preset], {}, preset},
                              plan));
  }
  table_->set_rows(rows);
  memory_->set_chart(memory_chart(outlook));
  decode_->set_chart(curve_chart("Decode attention, estimated", "ms", Series::Style::dashes,
                                 outlook, decode_milliseconds));
  prefill_->set_chart(curve_chart("Prefill attention, estimated", "ms", Series::Style::dashes,
                                  outlook, prefill_milliseconds));
  layers_->set_chart(layer_chart(outlook));
}

Chart EstimateView::curve_chart(const QString& title, const QString& unit, Series::Style style,
                                const Outlook& outlook,
                                double (*value)(const OutlookPoint&)) const {
  Chart chart{.title = title,
              .x = {"Context length", Axis::Scale::doubling},
              .y = {unit, Axis::Scale::log},
              .placeholder = outlook.plans.empty() ? "There is no estimate." : ""};
  const std::vector<double> x(outlook.contexts.begin(), outlook.contexts.end());
  for (const PlanOutlook& plan : outlook.plans) {
    const int preset = static_cast<int>(chart.series.size()) - 1;
    Series series{preset < 0 ? kUnquantized : letter_of(preset),
                  preset < 0 ? theme::kReference : theme::series(preset), style, x};
    for (const OutlookPoint& point : plan.curve) series.y.push_back(value(point));
    chart.series.push_back(std::move(series));
  }
  return chart;
}

Chart EstimateView::memory_chart(const Outlook& outlook) const {
  Chart chart = curve_chart(
      "Cache on each GPU", "GiB", Series::Style::line, outlook,
      [](const OutlookPoint& point) { return static_cast<double>(point.bytes) / kGibibyte; });
  const int64_t room =
      outlook.plans.empty() ? 0 : outlook.plans.front().capacity.value_or(Capacity()).room_bytes;
  if (room == 0) return chart;
  const std::vector<double> x = chart.series.front().x;
  chart.series.push_back({"Room", palette().text().color(), Series::Style::dashes, x,
                          std::vector(x.size(), static_cast<double>(room) / kGibibyte)});
  return chart;
}

Chart EstimateView::layer_chart(const Outlook& outlook) const {
  const int active = subject().active;
  Chart chart{
      .title = QString("Each layer's decode attention under %1, estimated at %2")
                   .arg(subject().labels[active],
                        workload_text(outlook.deployment.batch, outlook.deployment.context)),
      .x = {"Layer", Axis::Scale::whole},
      .y = {"µs"},
      .series = {{"Quantized", theme::series(active), Series::Style::hatched_bars},
                 {kUnquantized, theme::kReference, Series::Style::hatched_bars}},
      .shades = {selected_layer()}};
  if (outlook.plans.empty() || outlook.plans[active + 1].layers.empty())
    return {.title = chart.title, .placeholder = "There is no estimate."};
  const std::vector<Cost>& costs = outlook.plans[active + 1].layers;
  for (Series& series : chart.series) series.x = layer_indices();
  for (size_t i = 0; i < subject().plan.layers.size(); ++i) {
    const bool is_quantized = subject().plan.layers[i].quantized();
    chart.series[0].y.push_back(is_quantized ? 1e6 * costs[i].seconds() : 0);
    chart.series[1].y.push_back(is_quantized ? 0 : 1e6 * costs[i].seconds());
  }
  chart.hover = [this, costs](QPointF pointer) {
    const int layer = nearest_layer(pointer.x());
    const Cost& cost = costs[layer];
    return QString("Layer %1: about %2, bound by %3\n%4 matrix and %5 vector operations, and %6")
        .arg(subject().plan.layers[layer].shape.index)
        .arg(duration(cost.seconds()), text(name_of(cost.bound())),
             number(cost.work.matrix_total()), number(cost.work.vector),
             text(byte_size(static_cast<int64_t>(cost.work.bytes()))));
  };
  return chart;
}

}  // namespace kvlens
