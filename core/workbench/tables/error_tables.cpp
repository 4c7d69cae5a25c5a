#include "core/workbench/tables/error_tables.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/deploy/engines/rounding.h"
#include "core/workbench/tables/deployment_text.h"
#include "core/workbench/tables/layer_tables.h"
#include "core/workbench/tables/plan_tables.h"

namespace kvlens {
namespace {

constexpr const char* kSharedCacheNote =
    "A shared cache counts once, and its attention errors cover the queries of every layer that "
    "reads it.";

bool has_shared_cache(const Plan& plan) {
  return std::ranges::any_of(plan.layers,
                             [](const LayerPlan& layer) { return !layer.shape.readers.empty(); });
}

Column metric_column(Metric metric, const LayerShape& layer) {
  return {metric_title(metric, layer), std::string(metric_explanation(metric))};
}

struct ScaleLoss {
  const char* heading;
  const char* explanation;
  std::vector<double> ScaleReport::*shares;
};

constexpr std::array kScaleLosses{
    ScaleLoss{"Clipped", "The share of values that are too large for the scale, in the worst head",
              &ScaleReport::clipped},
    ScaleLoss{"Flushed to zero", "The share of values that decode to zero, in the worst head",
              &ScaleReport::flushed}};

/// A layer without a fixed scale on these sides gets a dash.
void add_scale_losses(Table& table, const Analysis& analysis, std::span<const StackLayer> rows,
                      std::span<const Side> sides) {
  for (const ScaleLoss& loss : kScaleLosses) {
    add_cache_column(
        table, Column::in("%", loss.heading, loss.explanation), rows, [&](CacheSlot slot) {
          double worst = NAN;
          for (const Side side : sides) {
            for (const double share : analysis.if_quantized[slot].scales[side].*loss.shares)
              worst = std::fmax(worst, share);
          }
          return percent_cell(worst);
        });
  }
}

Cell logit_bias_cell(const Analysis& analysis) {
  const std::optional<double> bias = analysis.mean_where_quantized(&LayerErrors::logit_bias);
  return bias && std::isfinite(*bias) ? Cell{fmt::format("{:.2f}%", 100 * *bias), 100 * *bias}
                                      : number_cell(bias);
}

std::string scale_source(FitOrigin origin) {
  constexpr std::array kSources{"dynamic", "default (1.0)", "loaded", "calibrated",
                                "calibrated on this text"};
  return kSources[static_cast<size_t>(origin)];
}

}  // namespace

std::vector<Allocation> allocations_of(std::span<const Analysis> analyses,
                                       const Deployment& deployment) {
  std::vector<Allocation> sizes;
  sizes.reserve(analyses.size());
  for (const Analysis& one : analyses)
    sizes.push_back(allocation(one.plan, deployment, deployment.context));
  return sizes;
}

Table error_table(std::span<const Analysis> analyses, std::span<const Allocation> sizes,
                  Labels labels, const Deployment& deployment) {
  Table table;
  table.add_by_row(preset_column(), analyses.size(),
                   [&](size_t i) { return preset_cell(labels, i, analyses[i].plan.name); });
  table.add(bits_column(), sizes,
            [](const Allocation& size) { return bits_cell(size.bits_per_value()); });
  table.add(cache_column(), sizes, [](const Allocation& size) { return bytes_cell(size.bytes); });
  if (analyses.empty()) return table;
  for (const Metric metric : kErrorMetrics) {
    table.add(metric_column(metric, analyses.front().plan.layers.front().shape), analyses,
              [&](const Analysis& one) { return number_cell(one.mean(metric)); });
  }
  table.caption = fmt::format(
      "Sizes are computed for one sequence of {} tokens. Errors are means over all layers and "
      "heads; ignored layers count as 0.",
      deployment.context);
  if (std::ranges::any_of(analyses, &Analysis::has_kl)) {
    table.add(
        {"Predicted KL",
         "The sum of all heads' shares of the KL at the model's output, estimated from gradients"},
        analyses, [](const Analysis& one) {
          return one.has_kl() ? estimated(number_cell(one.predicted_kl())) : Cell();
        });
  }
  if (has_shared_cache(analyses.front().plan))
    table.caption += fmt::format(" {}", kSharedCacheNote);
  std::vector<std::vector<std::string>> notes;
  for (const Analysis& one : analyses) {
    notes.push_back(one.fit_notes());
    notes.back().insert(notes.back().begin(), one.device.empty()
                                                  ? "Errors were not measured."
                                                  : capture_provenance(one.tokens, one.device));
    notes.back().push_back(
        fmt::format("The size is {}.", allocation_text(one.plan, sizes[notes.size() - 1])));
    if (!one.device.empty()) notes.back().push_back(arithmetic_sentence(one.plan));
    if (one.has_kl()) notes.back().push_back(one.kl_provenance);
  }
  table.add_row_notes(notes);
  return table;
}

Table comparison_table(std::span<const Analysis> analyses, Labels labels,
                       const Deployment& deployment) {
  Table table = error_table(analyses, allocations_of(analyses, deployment), labels, deployment);
  const std::string scope = ". It is the mean over the quantized layers.";
  table.add(Column::in("%", "Logit bias", kLogitBiasExplanation + scope), analyses,
            logit_bias_cell);
  table.add({"Logit variance", kLogitVarianceExplanation + scope}, analyses,
            [](const Analysis& one) {
              return number_cell(one.mean_where_quantized(&LayerErrors::logit_variance));
            });
  return table;
}

Table layer_error_table(const Analysis& analysis, const std::string& model,
                        const Deployment& deployment, const std::string& label) {
  const BySlot<LayerPlan>& layers = analysis.plan.layers;
  Table table{.title = fmt::format("{} on {}", label.empty() ? analysis.plan.name : label, model),
              .caption = fmt::format("{}\nErrors (NMSE, or KL in nats) are means over heads, "
                                     "measured on {} tokens with {}. {}",
                                     size_summary(analysis.plan, deployment), analysis.tokens,
                                     analysis.device, arithmetic_sentence(analysis.plan)),
              .notes = analysis.fit_notes()};
  std::ranges::move(rounding_notes(analysis.plan, deployment), std::back_inserter(table.notes));
  const std::vector<StackLayer> rows = add_layer_columns(table, analysis.plan);
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i].has_cache() && layers[rows[i].slot].ignored) table.rows[i][0].text += " ignored";
  }
  std::vector<Cell> means{{"mean"}};
  means.resize(table.columns.size(), {""});
  for (const Metric metric : kErrorMetrics) {
    table.add(metric_column(metric, layers.front().shape), rows, [&](const StackLayer& row) {
      const std::optional<double> mean =
          row.errors_in(analysis.if_quantized[row.slot]).mean(metric);
      if (!mean && !row.has_cache()) return Cell{""};
      Cell cell = number_cell(mean);
      if (layers[row.slot].ignored) cell.text = "(" + cell.text + ")";
      return cell;
    });
    means.push_back(number_cell(analysis.mean(metric)));
  }
  if (std::ranges::any_of(layers, [](const LayerPlan& layer) {
        return layer.codecs.key.has_fixed_scale() || layer.codecs.value.has_fixed_scale();
      })) {
    add_scale_losses(table, analysis, rows, kSides);
    table.notes.emplace_back("The shares clipped and flushed are those of a layer's worst head.");
  }
  means.resize(table.columns.size(), {""});
  table.rows.push_back(std::move(means));

  if (has_shared_cache(analysis.plan)) {
    table.notes.push_back(fmt::format(
        "{} A reader's row is for its own queries, and is not in the mean.", kSharedCacheNote));
  }
  if (std::ranges::any_of(layers, &LayerPlan::ignored))
    table.notes.emplace_back(
        "Figures in parentheses are the errors that an ignored layer would have if it were "
        "quantized. The mean counts them as 0.");
  if (const auto share = analysis.mean_where_quantized(&LayerErrors::first_token_share)) {
    table.notes.push_back(fmt::format(
        "In the quantized layers, the logit bias is {} and the logit variance is {}. The first "
        "token gets {:.0f}% of the attention.",
        percent_text(analysis.mean_where_quantized(&LayerErrors::logit_bias)),
        number_text(analysis.mean_where_quantized(&LayerErrors::logit_variance)), 100 * *share));
  }
  return table;
}

Table scale_table(const Focus& focus, const Analysis& analysis) {
  const Side side = focus.selection.side;
  const BySlot<LayerPlan>& layers = analysis.plan.layers;
  Table table{.caption = focus.provenance(), .notes = analysis.fit_notes()};
  if (table.notes.empty())
    table.notes = {
        "All scales of this plan are dynamic, so there is nothing to calibrate or load."};
  std::vector<StackLayer> rows = LayerStack(analysis.plan).layers;
  std::erase_if(rows, [](const StackLayer& row) { return !row.has_cache(); });
  table.add(Column::of_text("Layer"), rows,
            [](const StackLayer& row) { return count_cell(to_int(row.index)); });
  table.add(Column::of_text(focus.title(side), "The layer's codec"), layers,
            [&](const LayerPlan& layer) {
              return Cell{codec_label(layer, side) + (layer.ignored ? " (ignored)" : "")};
            });
  table.add(Column::of_text("Scale source",
                            "A dynamic scale is computed as tokens arrive. The others are fixed."),
            layers.indices(), [&](CacheSlot slot) {
              if (!layers[slot].codecs[side].is_lossy()) return Cell();
              return Cell{scale_source(analysis.if_quantized[slot].scales[side].use.origin)};
            });
  const auto add_scale = [&](Column column, float ScaleReport::*which) {
    table.add(std::move(column), analysis.if_quantized, [&](const LayerErrors& errors) {
      const float scale = errors.scales[side].*which;
      return scale > 0 ? number_cell(scale) : Cell();
    });
  };
  add_scale({"Min scale", "The smallest of the layer's fixed scales"}, &ScaleReport::least_scale);
  add_scale({"Max scale", "The largest of the layer's fixed scales"}, &ScaleReport::greatest_scale);
  add_scale_losses(table, analysis, rows, std::array{side});
  return table;
}

std::string rotation_title(RotationChoice choice) {
  constexpr std::array kTitles{"None",        "Plain Hadamard", "Signs + Hadamard", "Dense random",
                               "llama.cpp's", "vLLM's",         "Octave's"};
  return kTitles[static_cast<size_t>(choice)];
}

Table outlier_table(const Focus& focus, const RotationEffect& effect) {
  const auto row = [](const char* name, const ValueDistribution& spread) {
    return std::vector{Cell{name}, number_cell(spread.kurtosis), number_cell(spread.peak_to_rms)};
  };
  return {.caption = focus.provenance(),
          .columns = {Column::of_text("Outliers in this head",
                                      "Each vector is first scaled to an RMS of 1"),
                      {"Kurtosis", "The mean fourth power of the values; outliers raise it"},
                      {"Peak / RMS", "A vector's largest magnitude, averaged over the tokens"}},
          .rows = {row("Before rotation", effect.before),
                   row("After rotation", effect.after),
                   {{"Gaussian"}, number_cell(3), {}}}};
}

Table rotation_error_table(const Focus& focus, const RotationTrials& trials) {
  Table table{.caption = focus.provenance()};
  table.add(Column::of_text("Rotation", "The same codec with each rotation"), trials,
            [&](const auto& trial) {
              const bool is_in_use = trial.first == rotation_choice_of(focus.codec());
              return Cell{rotation_title(trial.first) + (is_in_use ? " (in use)" : "")};
            });
  for (const Metric metric : {nmse_of(focus.selection.side), Metric::output_nmse}) {
    const int head = focus.selection.with(metric).row_in(focus.layer().shape);
    table.add(metric_column(metric, focus.layer().shape), trials, [&](const auto& trial) {
      const std::vector<double>& errors = trial.second.if_quantized[focus.selection.slot][metric];
      return errors.empty() ? Cell() : number_cell(errors[head]);
    });
  }
  return table;
}

}  // namespace kvlens
