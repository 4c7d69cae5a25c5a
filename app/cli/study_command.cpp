#include <nlohmann/json.hpp>

#include <set>

#include "app/cli/commands.h"
#include "app/cli/console.h"
#include "app/cli/reports.h"
#include "app/cli/tuning_report.h"
#include "app/loaded_model.h"
#include "core/base/text.h"
#include "core/deploy/import/audit.h"
#include "core/measure/errors/analyzer.h"
#include "core/model/capture/capture_file.h"
#include "core/model/forward/forward.h"
#include "core/plan/preset/preset_yaml.h"
#include "core/workbench/report/report.h"
#include "core/workbench/study/study_file.h"

namespace kvlens::cli {
namespace {

using nlohmann::ordered_json;

/// Each step repeats the warnings about a plan.
std::vector<std::string> without(std::vector<std::string> all,
                                 const std::vector<std::string>& said) {
  std::erase_if(all, [&](const std::string& one) { return std::ranges::count(said, one) > 0; });
  return all;
}

Study start_study(const Options& options, const Compute& compute) {
  if (is_capture_file(options.input)) {
    if (options.budget() || options.with_needles || options.text_file || options.token_ids_file ||
        options.tokens || options.queries || options.dtype)
      throw InputError("{}: this is a capture, and those options need the model", options.input);
    const Study opened = read_study(options.input, console_progress());
    if (opened.capture->layers.empty())
      throw InputError("{}: this study has only results; name the model", options.input);
    return {opened.capture, opened.origin};
  }
  const ModelRequest request = model_request(options, Reach::cache);
  const PreparedRun run = prepare_run(request, Reach::cache, console_progress());
  print_warnings(run.notes);
  return {
      std::make_shared<const Capture>(capture_model(run, compute.model_device, console_progress())),
      origin_of(request, run)};
}

void add_tuned_plan(Study& study, LoadedModel& model, const Options& options, Device device) {
  const Goal goal{{find_engine(options.target), options.engine},
                  options.budget().value(),
                  options.context.value_or(0),
                  options.trials};
  TuningLog log;
  study.results.tuning = std::make_shared<const Tuning>(
      model.tuner(default_tuning_tokens(device), console_progress())
          .tune(
              goal, [&](const Tuning& so_far) { log.add(so_far); }, console_progress()));
  const auto& chosen = study.results.tuning->chosen.value();
  print_warnings(without(study.results.tuning->warnings(), chosen.quality->warnings));
  const Preset& tuned = chosen.preset;
  study.active = static_cast<int>(study.presets.size());
  study.presets.push_back({tuned, to_yaml(tuned)});
}

/// `model` is null for a capture.
void measure_study(Study& study, LoadedModel* model, const Options& options,
                   const Compute& compute) {
  const Progress progress = console_progress();
  const std::vector<Preset> presets = study.compared();
  const std::vector<Plan> plans = resolve_all(presets, study.capture->shape);
  Results& results = study.results;
  Analyzer analyzer(study.capture, compute.backend);
  std::vector<std::vector<std::string>> warned(plans.size());
  for (size_t i = 0; i < plans.size(); ++i) {
    const Analysis analysis = analyzer.analyze(plans[i], progress);
    warned[i] = analysis.warnings();
    print_warnings(plans[i].name, warned[i]);
    results.add(presets[i], analysis);
  }
  const Latency latency = analyzer.making_room([&] {
    return LatencyMeter(compute.backend)
        .measure(plans, LatencyRequest::usual_on(compute.backend->device()), progress);
  });
  results.latency = std::make_shared<const Compared<Latency>>(Compared<Latency>{presets, latency});
  if (model == nullptr) return;

  const std::vector<SharedQuality> qualities = model->evaluator(progress).evaluate(plans, progress);
  for (size_t i = 0; i < plans.size(); ++i) {
    print_warnings(plans[i].name, without(qualities[i]->warnings, warned[i]));
    results.add(presets[i], qualities[i]);
  }
  if (!options.with_needles) return;
  const int64_t longest = default_needle_length(study.capture->shape, compute.model_device);
  results.needles = std::make_shared<const Compared<NeedleResult>>(
      Compared<NeedleResult>{presets, model->find_needles(longest, plans, nullptr, progress)});
}

void summarize(const Study& study, const Options& options) {
  const ModelShape& shape = study.capture->shape;
  const int64_t tokens = study.capture->tokens > 0 ? study.capture->tokens : shape.context;
  const auto nullable = [](std::optional<double> value) {
    return value ? ordered_json(*value) : ordered_json();
  };
  ordered_json results = ordered_json::array();
  Table table{{"preset", "error measured by", "bits"}};
  for (const Metric metric : kMetrics) table[0].emplace_back(name_of(metric));
  table[0].emplace_back("mean KL");
  std::set<std::string> footnotes;
  for (const Plan& plan : resolve_all(study.compared(), shape)) {
    const std::optional<Analysis> analysis = study.results.analysis_of(plan);
    const SharedQuality quality = study.results.quality_of(plan);
    const double bits = footprint(plan, tokens).bits_per_value();
    ordered_json& result =
        results.emplace_back(ordered_json{{"preset", plan.name}, {"bits_per_value", bits}});
    auto& row = table.emplace_back(
        std::vector{plan.name, analysis ? analysis->device : "-", fmt::format("{:.2f}", bits)});
    const auto add = [&](std::string_view name, std::optional<double> figure) {
      result[std::string(name)] = nullable(figure);
      row.push_back(error_text(figure));
    };
    for (const Metric metric : kMetrics)
      add(name_of(metric), analysis ? analysis->mean(metric) : std::nullopt);
    add("kl_mean", quality ? std::optional(quality->kl_mean) : std::nullopt);
    if (quality) {
      footnotes.insert(fmt::format("Mean KL is measured on {} tokens of {}.",
                                   quality->baseline->ids.size(), quality->baseline->provenance));
    }
  }
  if (options.json)
    return print_json({{"output", options.output},
                       {"model", shape.name},
                       {"tokens", tokens},
                       {"results", results}});
  if (is_stream(options.output)) return;
  print_line(
      fmt::format("Wrote {} ({}): {}, {} tokens.\n", options.output,
                  byte_size(static_cast<int64_t>(std::filesystem::file_size(options.output))),
                  shape.name, tokens));
  print_table(table, 2);
  for (const std::string& footnote : footnotes) print_line(footnote);
}

}  // namespace

void study(const Options& options) {
  options.check_output_file();
  const std::vector<Imported> presets = options.presets();
  if (const size_t count = presets.size() + (options.budget() ? 1 : 0);
      count < 1 || count > kMaxCompared)
    throw InputError("a study compares from 1 to {} presets, a tuned one included", kMaxCompared);
  for (const Imported& preset : presets) {
    if (preset.source) options.check_differs(preset.source->path);
  }
  const bool has_model = !is_capture_file(options.input);
  const Compute compute = has_model ? compute_for_model(options) : choose_compute(options.device);
  Study study = start_study(options, compute);
  if (const Engine* engine = find_engine(options.target)) study.engine = engine;
  study.engine_options = options.engine;
  study.selection = first_selection(*study.capture);
  for (const Imported& unbound : presets) {
    const Imported imported = options.for_model(unbound, study.capture->shape);
    audited_plan(imported, study.capture->shape).check_fits();
    const bool is_as_written = imported.source && !imported.is_foreign() &&
                               !(options.ignore || options.keep_first || options.keep_last);
    study.presets.push_back(
        {imported.preset, is_as_written ? imported.source->text : to_yaml(imported.preset)});
  }

  const auto model =
      has_model ? std::make_unique<LoadedModel>(study.origin.value().request, compute.model_device)
                : nullptr;
  if (options.budget()) add_tuned_plan(study, *model, options, compute.model_device);
  std::exception_ptr failure;
  try {
    measure_study(study, model.get(), options, compute);
  } catch (const std::exception&) {
    if (study.results.errors.empty() && !study.results.tuning) throw;
    failure = std::current_exception();
  }
  if (options.results_only) study.capture = outline_of(*study.capture);
  write_study(Output(options.output, study_kind()), study, *compute.backend, console_progress());
  if (!failure) return summarize(study, options);
  print_status(fmt::format("Wrote {} with what was measured before this:", options.output));
  std::rethrow_exception(failure);
}

void report(const Options& options) {
  options.check_output_file();
  Study study = read_study(options.input, console_progress());
  if (study.presets.empty())
    throw InputError("{}: this is a capture; `kvlens-cli study` makes a study of it",
                     options.input);
  if (const Engine* engine = find_engine(options.target)) study.engine = engine;
  Output(options.output, report_kind()).write(html_report(study));
  summarize(study, options);
}

}  // namespace kvlens::cli
