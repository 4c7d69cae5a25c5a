#include "views/results/error_view.h"

#include "views/theme.h"
#include "views/wording.h"

namespace kvlens {
namespace {

Chart profile_chart(const Subject& subject, const QString& axis, const Profile& profile,
                    double first) {
  const std::vector<double> x = counting(profile.signal.size(), first);
  const QString side = subject.title(subject.selection.side);
  Chart chart{.title = QString("%1 by %2").arg(side, axis.toLower()),
              .x = {axis, Axis::Scale::whole},
              .y = {"RMS", Axis::Scale::log},
              .series = {{side, theme::kReference, Series::Style::line, x, profile.signal}}};
  if (subject.codec().is_lossy()) {
    chart.series.push_back({subject.layer().ignored ? "Error if quantized" : "Error",
                            theme::series(subject.active), Series::Style::line, x, profile.error});
  }
  return chart;
}

QString figures_of(const Subject& subject, const LayerErrors& errors) {
  const LayerShape& shape = subject.layer().shape;
  QStringList figures;
  for (const Metric metric : kMetrics) {
    if (errors[metric].empty()) continue;
    figures << subject.title(metric).replace(' ', QChar::Nbsp) + QChar::Nbsp +
                   number(errors[metric][subject.selection.with(metric).row_in(shape)]);
  }
  if (const int head = subject.selection.head; !errors.first_token_share.empty()) {
    const auto add = [&](QString title, const QString& figure) {
      figures << title.replace(' ', QChar::Nbsp) + QChar::Nbsp + figure;
    };
    add("Logit bias", percent(errors.logit_bias[head]));
    add("Logit variance", number(errors.logit_variance[head]));
    add("Attention on the first token", percent(errors.first_token_share[head]));
  }
  const QString fit = subject.fit_remark(errors.scales[subject.selection.side].use);
  return QString("Layer %1, head %2 (KV head %3)%4:   %5")
             .arg(shape.index)
             .arg(subject.selection.head)
             .arg(shape.kv_head_of(subject.selection.head))
             .arg(subject.layer().ignored ? ", if it were quantized" : "", figures.join("  ·  ")) +
         (fit.isEmpty() ? "" : "\n" + fit);
}

}  // namespace

ErrorView::ErrorView() {
  QStringList explanations;
  for (const Metric metric : kMetrics)
    explanations << title_of(metric, {}) + ": " + explanation_of(metric);
  explanations << "Logit bias: " + kLogitBias << "Logit variance: " + kLogitVariance;
  figures_->setToolTip(tooltip(explanations.join('\n')));
  column()->addWidget(map_, 5);
  column()->addWidget(figures_);
  column()->addLayout(row_of({channels_, tokens_}), 3);
}

void ErrorView::present(const Subject& subject, const Analysis& analysis) {
  set_subject(subject);
  const Metric metric = subject.selection.metric;
  Map map = layer_map(subject.title(metric), analysis.plan,
                      [&](size_t layer) { return analysis.if_quantized[layer][metric]; });
  map.title += " of " + subject.labels[subject.active];
  map.legend =
      subject.provenance() + ". Hatched layers are ignored, and show what they would cost.";
  share_scale(std::span(&map, 1), ColourScale::Kind::log);
  if (std::ranges::all_of(analysis.if_quantized,
                          [](const LayerErrors& layer) { return layer.quantized_tokens == 0; }) &&
      std::ranges::none_of(analysis.plan.layers,
                           [](const LayerPlan& layer) { return layer.arithmetic.is_lossy(); })) {
    map.legend.clear();
    map.placeholder =
        "Nothing was quantized, so there is no error to show.\nChoose a codec, or keep fewer "
        "tokens.";
  }
  map_->set_map(std::move(map));

  figures_->setText(figures_of(subject, analysis.if_quantized[subject.selection.layer]));
}

void ErrorView::present_no_head() {
  for (Plot* plot : {channels_, tokens_})
    plot->set_chart(
        {.title = plot == channels_ ? "By channel" : "By token", .placeholder = kNoTensors});
}

void ErrorView::present_head(const Subject& subject, const HeadErrors& head) {
  channels_->set_chart(profile_chart(subject, "Channel", head.by_channel, 0));
  const auto first = static_cast<double>(head.first_token);
  Chart by_token = profile_chart(subject, "Token", head.by_token, first);
  if (head.fitted_tokens > 0) {
    by_token.shades = {{"Fitted on, so not judged",
                        theme::kReference,
                        {{first, first + static_cast<double>(head.fitted_tokens)}}}};
  }
  tokens_->set_chart(std::move(by_token));
}

}  // namespace kvlens
