#include "app/cli/commands.h"
#include "app/cli/console.h"
#include "app/cli/json_results.h"
#include "app/cli/tuning.h"
#include "app/deployment_flags.h"
#include "core/base/text.h"
#include "core/deploy/engines/allocation.h"
#include "core/deploy/engines/served.h"
#include "core/model/capture/capture_file.h"
#include "core/plan/preset/fit_file.h"
#include "core/plan/preset/preset_yaml.h"
#include "core/workbench/report/report.h"
#include "core/workbench/study/study_file.h"
#include "core/workbench/tables/study_table.h"
#include "core/workbench/whole_study.h"

namespace kvlens::cli {
namespace {

using nlohmann::ordered_json;

Workbench::Shared open_for_study(const Options& options) {
  if (!is_capture_file(options.input)) return options.open_model(ModelOutput::cache);
  if (options.budget() || options.with_needles || !options.text_files.empty() ||
      options.token_ids_file || options.tokens || options.queries || options.dtype)
    throw InputError(
        "{}: this is a capture, but --text, --token-ids, --tokens, --queries, --dtype, --needle "
        "and tuning need the model; give its folder, GGUF or Hub name",
        options.input);
  Workbench::Shared workbench = options.open_file();
  if (!workbench->has_tensors())
    throw InputError("{}: this study has only results; give the model's folder, GGUF or Hub name",
                     options.input);
  workbench->forget_saved_results();
  return workbench;
}

ordered_json study_json(const Study& study, const std::string& output) {
  const ModelShape& shape = study.capture->shape;
  const int64_t tokens = study.capture->tokens > 0 ? study.capture->tokens : shape.context;
  const Deployment deployment = study.deployed();
  ordered_json results = ordered_json::array();
  for (const Plan& plan : study.plans()) {
    const std::optional<Analysis> analysis = study.results.analysis_of(plan);
    const SharedQuality quality = study.results.quality_of(plan);
    const std::string& name = study.presets[results.size()].preset.name;
    ordered_json& result = results.emplace_back(
        ordered_json{{"preset", name},
                     {"target", target_name(plan)},
                     {"served_cache_bytes", allocation(plan, deployment, deployment.context).bytes},
                     {"bits_per_value", footprint(plan, tokens).bits_per_value()}});
    for (const Metric metric : kErrorMetrics)
      result[std::string(name_of(metric))] =
          figure_json(analysis ? analysis->mean(metric) : std::nullopt);
    result["kl_mean"] = figure_json(quality ? std::optional(quality->kl_mean) : std::nullopt);
  }
  return {{"output", output},
          {"model", shape.name},
          {"tokens", tokens},
          {"deployment", deployment_json(deployment)},
          {"results", results}};
}

void summarize(const Study& study, const Options& options) {
  if (options.json) return print_json(study_json(study, options.output));
  if (is_stream(options.output)) return;
  print_table(study_table(study));
  print_line(
      fmt::format("\nWrote {} ({})", options.output,
                  byte_size(static_cast<int64_t>(std::filesystem::file_size(options.output)))));
}

}  // namespace

void study(const Options& options) {
  const Output output = options.checked_output(study_kind());
  const std::vector<Imported> imported = options.presets();
  if (const size_t count = imported.size() + (options.budget() ? 1 : 0);
      count < 1 || count > kMaxCompared)
    throw InputError("a study needs 1 to {} presets, counting the tuned plan", kMaxCompared);
  if (!options.budget() && !(options.candidates.empty() && options.pins.empty()))
    throw InputError("--candidate and --pin are for tuning, which needs --bits, --gib or --max-kl");
  const SearchOptions search(options, {});
  const Workbench::Shared workbench = open_for_study(options);

  const ModelShape& shape = workbench->shape();
  const Deployment deployment = options.deployment(imported, shape);
  StudyRequest request{{}, options.choice_with(imported, shape)};
  if (options.with_needles) request.needles = options.needle_grid;
  for (const auto& [preset, plan] : options.usable(imported, shape, deployment)) {
    const Imported& own = imported[request.presets.size()];
    const bool is_as_written = own.source && !own.is_foreign() && options.overrides.is_empty();
    request.presets.push_back(
        {preset, is_as_written ? self_contained(own.source->text, preset) : to_yaml(preset)});
  }
  if (options.budget()) request.tuning = search.request(shape, deployment);
  TuningLog log;
  auto [study, warnings, failure] = measure_study(
      *workbench, request, [&](const Tuning& so_far) { log.add(so_far); }, console_progress());
  print_warnings(warnings);

  if (const Engine* engine = study.deployed().target.engine) study.engine = engine;
  // The report gives the settings for the active plan, which its host alone may not serve.
  if (const Engine* own =
          engine_for(study.presets[study.active].preset, workbench->shape(), study.deployed());
      own != nullptr && own->loads_plans())
    study.engine = own;
  study.engine_options = options.engine;
  if (options.results_only) study.capture = outline_of(*study.capture);
  workbench->save_study(output, study, console_progress());
  if (!failure) return summarize(study, options);
  print_status(fmt::format("Wrote {} with the results that were measured before this error:",
                           options.output));
  std::rethrow_exception(failure);
}

void report(const Options& options) {
  const Output output = options.checked_output(report_kind());
  Study study = options.open_file()->opened();
  if (study.presets.empty())
    throw InputError("{}: this is a capture; make a study of it first with `kvlens-cli study`",
                     options.input);
  if (const Engine* engine = find_engine(options.export_format)) study.engine = engine;
  study.deployment = overridden(study.deployment, options.choice);
  output.write(html_report(study));
  summarize(study, options);
}

}  // namespace kvlens::cli
