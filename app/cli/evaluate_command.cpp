#include "app/cli/commands.h"
#include "app/cli/console.h"
#include "app/cli/job_results.h"
#include "app/cli/json_results.h"
#include "core/base/text.h"
#include "core/base/token_ranges.h"
#include "core/deploy/engines/rounding.h"
#include "core/measure/quality/kl_limit.h"
#include "core/model/weights/model_names.h"
#include "core/workbench/deploying.h"
#include "core/workbench/tables/deployment_text.h"
#include "core/workbench/tables/quality_tables.h"

namespace kvlens::cli {
namespace {

using nlohmann::ordered_json;

ordered_json parts_json(std::span<const KlOfPart> parts, const char* key) {
  ordered_json all = ordered_json::array();
  for (const KlOfPart& part : parts) {
    all.push_back({{key, part.name},
                   {"scored_tokens", part.tokens},
                   {"kl_mean", part.mean},
                   {"kl_median", part.median},
                   {"kl_p999", part.p999}});
  }
  return all;
}

ordered_json passages_json(const Quality& quality) {
  ordered_json all = ordered_json::array();
  for (const WorstPassage& one : worst_passages(quality)) {
    all.push_back({{"position", one.position},
                   {"kl", one.kl},
                   {"document", one.document},
                   {"text", one.text},
                   {"baseline_token", one.exact_choice},
                   {"token", one.own_choice}});
  }
  return all;
}

std::vector<Table> detail_tables(const Quality& quality, const std::string& label) {
  std::vector tables{kl_by_cache_length_table(kl_by_cache_length(quality))};
  if (quality.documents > 1) tables.push_back(kl_by_document_table(kl_by_document(quality)));
  if (quality.kl_max > 0) tables.push_back(worst_passages_table(worst_passages(quality)));
  for (Table& table : tables) table.title += " of " + label;
  return tables;
}

ordered_json quality_json(const Quality& quality, const Deployment& deployment) {
  ordered_json layers = ordered_json::array();
  for (const CacheSlot slot : quality.plan.layers.indices()) {
    layers.push_back({{"index", to_int(quality.plan.layers[slot].shape.index)},
                      {"quantized_values", quality.predictions.log.quantized_values[slot]}});
  }
  ordered_json left_out = ordered_json::array();
  for (const TokenRange range : quality.left_out) left_out.push_back({range.begin, range.end});
  return {{"preset", quality.plan.name},
          {"target", target_name(quality.plan)},
          {"bits_per_value", quality.bits_per_value},
          {"quantized_values", quality.quantized_values},
          {"kl_mean", quality.kl_mean},
          {"kl_interval", {quality.kl_interval.low, quality.kl_interval.high}},
          {"kl_median", quality.kl_median},
          {"kl_p99", quality.kl_p99},
          {"kl_p999", quality.kl_p999},
          {"kl_max", quality.kl_max},
          {"top1_agreement", quality.top1_agreement},
          {"perplexity", quality.perplexity},
          {"baseline_perplexity", quality.baseline_perplexity},
          {"judged_from", quality.judged_from},
          {"left_out", left_out},
          {"calibration", quality.fit_notes},
          {"simulation", rounding_notes(quality.plan, deployment)},
          {"warnings", quality.warnings},
          {"layers", layers},
          {"scored_tokens", quality.scored_tokens},
          {"kl_by_document", parts_json(kl_by_document(quality), "document")},
          {"kl_by_range", parts_json(kl_by_cache_length(quality), "positions")},
          {"worst_passages", passages_json(quality)},
          {"kl_by_position", quality.predictions.kl}};
}

ordered_json evaluation_json(std::span<const SharedQuality> qualities, const Measured& on) {
  const Baseline& baseline = *qualities.front()->baseline;
  ordered_json report = run_json(on.run, on.shape);
  report.update(
      {{"tokens", baseline.ids.size()},
       {"documents", baseline.documents.size()},
       {"scored_tokens", tokens_in(baseline.scored)},
       {"longest_window", baseline.longest_window()},
       {"deployment", deployment_json(on.deployment)},
       {"window_starts", baseline.window_starts},
       {"noise_kl", figure_json(on.run.dtype == DType::float32 ? std::nullopt
                                                               : std::optional(baseline.noise_kl))},
       {"warnings", on.run.notes},
       {"results", ordered_json::array()}});
  for (const SharedQuality& quality : qualities)
    report["results"].push_back(quality_json(*quality, on.deployment));
  return report;
}

}  // namespace

void print_result(const std::vector<SharedQuality>& qualities, const Measured& on,
                  const Options& options) {
  print_warnings(on.run.notes);
  std::vector<std::string> failures;
  for (const SharedQuality& quality : qualities) {
    print_warnings(quality->plan.name, quality->warnings);
    if (!options.max_kl) continue;
    if (const auto failure = kl_limit_failure(*quality, *options.max_kl, on.shape.context))
      failures.push_back(*failure);
  }
  const std::vector<std::string> labels = labels_of(on.presets, on.shape);
  std::vector tables{
      quality_table(qualities, provenance_name(on.shape), on.deployment.context, labels)};
  tables[0].add_row_notes(simulation_notes(plans_of(on.presets), on.deployment));
  for (size_t i = 0; options.details && i < qualities.size(); ++i)
    std::ranges::move(detail_tables(*qualities[i], labels[i]), std::back_inserter(tables));
  options.json ? print_json(evaluation_json(qualities, on)) : print_tables(tables);
  if (!failures.empty()) {
    throw LimitPassed(fmt::format("--max-kl {:g} is not met: {}", options.max_kl.value_or(0),
                                  joined(failures, "; ")));
  }
}

void evaluate(const Options& options) {
  auto [workbench, on] = open_with_presets(options);
  const Answer<QualityRequest> measured = workbench->run(
      QualityRequest{{}, on.presets, quality_window(on.deployment, on.shape)}, console_progress());
  on.run = workbench->last_run();
  std::vector<SharedQuality> qualities(on.presets.size());
  std::ranges::transform(measured->by_preset, qualities.begin(), &MeasuredPlan::quality);
  print_result(qualities, on, options);
}

}  // namespace kvlens::cli
