#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "app/cli/commands.h"
#include "app/cli/console.h"
#include "app/cli/model_run.h"
#include "app/cli/reports.h"
#include "core/base/text.h"
#include "core/measure/quality/evaluator.h"

namespace kvlens::cli {
namespace {

using nlohmann::ordered_json;

ordered_json quality_json(const Quality& quality) {
  ordered_json layers = ordered_json::array();
  for (size_t layer = 0; layer < quality.plan.layers.size(); ++layer) {
    layers.push_back({{"index", quality.plan.layers[layer].shape.index},
                      {"quantized_values", quality.predictions.log.quantized_values[layer]}});
  }
  return {{"preset", quality.plan.name},
          {"bits_per_value", quality.bits_per_value},
          {"quantized_values", quality.quantized_values},
          {"kl_mean", quality.kl_mean},
          {"kl_interval", {quality.kl_interval.low, quality.kl_interval.high}},
          {"kl_p99", quality.kl_p99},
          {"kl_max", quality.kl_max},
          {"top1_agreement", quality.top1_agreement},
          {"perplexity", quality.perplexity},
          {"baseline_perplexity", quality.baseline_perplexity},
          {"judged_from", quality.judged_from},
          {"calibration", quality.fit_notes},
          {"warnings", quality.warnings},
          {"layers", layers},
          {"kl_by_position", quality.predictions.kl}};
}

void report_qualities(const ModelRun& run, std::span<const SharedQuality> qualities, bool json) {
  const Baseline& baseline = *qualities.front()->baseline;
  if (json) {
    ordered_json report = run.provenance();
    report.update({{"tokens", baseline.ids.size()},
                   {"window_starts", baseline.window_starts},
                   {"warnings", run.prepared.notes},
                   {"results", ordered_json::array()}});
    for (const SharedQuality& quality : qualities)
      report["results"].push_back(quality_json(*quality));
    return print_json(report);
  }
  print_line(fmt::format("Measured on {} tokens{}: {}.\n", baseline.ids.size(),
                         baseline.window_starts.size() > 1
                             ? fmt::format(" in {} windows", baseline.window_starts.size())
                             : "",
                         run.description()));
  Table table{{"preset", "bits", "mean KL", "95% interval", "p99", "maximum", "top-1", "perplexity",
               "exact model's", "values quantized"}};
  for (const SharedQuality& quality : qualities) {
    table.push_back(
        {quality->plan.name, fmt::format("{:.2f}", quality->bits_per_value),
         error_text(quality->kl_mean), interval_text(quality->kl_interval),
         error_text(quality->kl_p99), error_text(quality->kl_max),
         fmt::format("{:.1f}%", 100 * quality->top1_agreement),
         fmt::format("{:.3f}", quality->perplexity),
         fmt::format("{:.3f}", quality->baseline_perplexity),
         quality->quantized_values == 0 ? "none" : std::to_string(quality->quantized_values)});
  }
  print_table(table, 1);
  print_line("\nKL is in nats, from the exact model's next-token distribution.");
  for (const SharedQuality& quality : qualities) {
    if (!quality->fit_notes.empty())
      print_line(fmt::format("{}: {}", quality->plan.name, joined(quality->fit_notes, " ")));
  }
}

}  // namespace

void evaluate(const Options& options) {
  const std::vector<Imported> presets = options.presets();
  const ModelRun run(model_request(options, Reach::logits), compute_for_model(options));
  print_warnings(run.prepared.notes);
  const Passage& passage = run.prepared.passage;
  Calibrator calibrator(*run.model, passage, run.prepared.tokens / 2);
  Evaluator evaluator(*run.model, calibrator, passage, {0, run.prepared.tokens},
                      options.context.value_or(run.model->shape().context));
  const std::vector<SharedQuality> qualities =
      evaluator.evaluate(run.plans(options, presets), console_progress());

  std::vector<std::string> over_limit;
  for (const SharedQuality& quality : qualities) {
    print_warnings(quality->plan.name, quality->warnings);
    if (options.max_kl && quality->kl_mean > *options.max_kl)
      over_limit.push_back(
          fmt::format("{} has {}", quality->plan.name, error_text(quality->kl_mean)));
  }
  report_qualities(run, qualities, options.json);
  if (!over_limit.empty())
    throw LimitPassed(fmt::format("the mean KL is over {:g}: {}", options.max_kl.value_or(0),
                                  joined(over_limit)));
}

}  // namespace kvlens::cli
