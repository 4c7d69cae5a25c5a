#include "core/workbench/charts/error_charts.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/base/text.h"

namespace kvlens {
namespace {

bool quantizes_nothing(const Analysis& analysis) {
  return std::ranges::all_of(
             analysis.if_quantized,
             [](const LayerErrors& layer) { return layer.quantized_tokens == 0; }) &&
         std::ranges::none_of(analysis.plan.layers,
                              [](const LayerPlan& layer) { return layer.arithmetic.is_lossy(); });
}

Chart error_profile_chart(const Focus& focus, const std::string& axis, const Profile& profile,
                          double first) {
  const std::vector<double> x = counting(profile.signal.size(), first);
  const std::string side = focus.title(focus.selection.side);
  Chart chart{.title = fmt::format("{} and error by {}", side, lower_case(axis)),
              .x = {axis, Axis::Scale::integer},
              .y = {"RMS", Axis::Scale::log},
              .series = {{side, Colour::reference(), Series::Style::line, x, profile.signal}},
              .subject = selected_head_subject(focus)};
  if (focus.codec().is_lossy()) {
    chart.series.push_back({focus.layer().ignored ? "Error if quantized" : "Error",
                            Colour::preset(focus.active), Series::Style::line, x, profile.error});
  }
  return chart;
}

Map scale_loss_map(const Focus& focus, const Analysis& analysis, std::string_view loss,
                   std::vector<double> ScaleReport::*shares) {
  const Side side = focus.selection.side;
  Map map =
      layer_head_map(fmt::format("{} {} (%)", focus.title(side), loss), analysis.plan,
                     focus.selection.with(nmse_of(side)), [&](const StackLayer& layer) {
                       std::vector<double> heads =
                           layer.errors_in(analysis.if_quantized[layer.slot]).scales[side].*shares;
                       for (double& share : heads) share *= 100;
                       return heads;
                     });
  map.subject = active_preset(focus);
  map.legend = "Measured on tokens that were not used for calibration. Grey cells are 0.";
  if (std::ranges::none_of(map.values, [](double share) { return share > 0; }))
    map.placeholder = fmt::format("Nothing is {}.", loss);
  return scaled(std::move(map), ColourScale::Kind::log);
}

void mark_head_overrides(Map& map, const Plan& plan, bool by_query_head) {
  if (std::ranges::none_of(plan.layers, &LayerPlan::has_head_overrides)) return;
  for (const StackLayer& column : LayerStack(plan).layers) {
    const LayerPlan& layer = plan.layers[column.slot];
    for (int row = 0; row < map.rows; ++row) {
      const int head = by_query_head ? layer.shape.kv_head_of(row) : row;
      const bool has_own = layer.heads.key.contains(head) || layer.heads.value.contains(head);
      map.cell_labels.emplace_back(has_own && column.has_cache() ? "•" : "");
    }
  }
}

std::string head_figures(const Focus& focus, const LayerErrors& errors) {
  const int head = focus.selection.head;
  std::vector<std::string> figures;
  const auto add = [&](const std::string& title, const std::string& figure) {
    figures.push_back(replace_all(title + " " + figure, " ", "\u00A0"));  // a line never breaks it
  };
  for (const Metric metric : kMetrics) {
    if (errors[metric].empty()) continue;
    add(focus.title(metric),
        number_text(errors[metric][focus.selection.with(metric).row_in(focus.layer().shape)]));
  }
  if (!errors.first_token_share.empty()) {
    add("Logit bias", percent_text(errors.logit_bias[head]));
    add("Logit variance", number_text(errors.logit_variance[head]));
    add("Attention on the first token", percent_text(errors.first_token_share[head]));
  }
  return joined(figures, "  ·  ");
}

}  // namespace

Map error_map(const Focus& focus, const Analysis& analysis) {
  const Metric metric = focus.selection.metric;
  Map map = layer_head_map(focus.title(metric), analysis.plan, focus.selection,
                           [&](const StackLayer& layer) {
                             return layer.errors_in(analysis.if_quantized[layer.slot])[metric];
                           });
  map.title += " of " + focus.label();
  mark_head_overrides(map, analysis.plan, is_attention(metric));
  if (is_output_kl(metric) && !analysis.has_kl()) {
    map.placeholder =
        "This plan's shares of the KL were not saved. Load the model to measure them.";
  } else if (quantizes_nothing(analysis)) {
    map.placeholder =
        "Nothing was quantized, so there is no error to show.\nChoose a codec, or leave fewer "
        "tokens unquantized.";
  } else {
    map.legend =
        (is_output_kl(metric)
             ? fmt::format("{} All heads' keys and values sum to {}.", analysis.kl_provenance,
                           number_text(analysis.predicted_kl()))
             : focus.provenance()) +
        " Hatched layers are ignored; they show the error that quantizing them would cause.";
    if (std::ranges::count(map.layout, MapColumn::Role::minor, &MapColumn::role) > 0)
      map.legend +=
          " A shared cache's column covers all its readers, and a narrow one shows one reader.";
    if (!map.cell_labels.empty()) map.legend += " A dot marks a head that has its own codecs.";
  }
  return scaled(std::move(map), ColourScale::Kind::log);
}

std::string head_summary(const Focus& focus, const Analysis& analysis) {
  const LayerErrors& errors = analysis.if_quantized[focus.selection.slot];
  const LayerShape& shape = focus.layer().shape;
  const int head = focus.selection.head;
  const size_t sharing = errors.by_reader.size();
  std::vector<std::string> lines{fmt::format(
      "Layer {}, head {} (KV head {}){}{}:   {}", shape.index, head, shape.kv_head_of(head),
      sharing > 0 ? fmt::format(", over the {} layers that read its cache", sharing) : "",
      focus.layer().ignored ? ", if it were quantized" : "", head_figures(focus, errors))};
  if (sharing > 0) {
    const int reader = focus.selection.reader_in(shape);
    lines.push_back(fmt::format("Layer {}'s queries alone:   {}", focus.attending_layer(),
                                head_figures(focus, errors.by_reader[reader])));
  }
  if (analysis.has_kl() && !focus.layer().ignored && std::isnormal(analysis.predicted_kl())) {
    const double own =
        errors[Metric::key_kl][focus.kv_head()] + errors[Metric::value_kl][focus.kv_head()];
    lines.push_back(fmt::format("This KV head causes an estimated {} of the plan's KL.",
                                percent_text(own / analysis.predicted_kl())));
  }
  lines.push_back(focus.calibration_note(errors.scales[focus.selection.side].use));
  return joined_distinct(lines, "\n");
}

Chart channel_error_chart(const Focus& focus, const HeadErrors& head) {
  return error_profile_chart(focus, "Channel", head.by_channel, 0);
}

Chart token_error_chart(const Focus& focus, const HeadErrors& head) {
  const auto first = static_cast<double>(head.first_token);
  Chart chart = error_profile_chart(focus, "Token", head.by_token, first);
  if (head.fitted_tokens > 0) {
    chart.shades = {{"Used for calibration, not scored",
                     Colour::reference(),
                     {{first, first + static_cast<double>(head.fitted_tokens)}}}};
  }
  return chart;
}

Map clipped_map(const Focus& focus, const Analysis& analysis) {
  return scale_loss_map(focus, analysis, "clipped", &ScaleReport::clipped);
}

Map flushed_map(const Focus& focus, const Analysis& analysis) {
  return scale_loss_map(focus, analysis, "flushed to zero", &ScaleReport::flushed);
}

}  // namespace kvlens
