#include "app/cli/commands.h"

#include <nlohmann/json.hpp>

#include "app/calibration_texts.h"
#include "app/cli/console.h"
#include "app/cli/model_run.h"
#include "app/cli/reports.h"
#include "core/base/text.h"
#include "core/deploy/import/audit.h"
#include "core/measure/errors/analyzer.h"
#include "core/model/capture/capture_file.h"
#include "core/model/forward/forward.h"
#include "core/model/weights/checkpoint_scales.h"
#include "core/model/weights/model_source.h"
#include "core/plan/preset/preset_edits.h"
#include "core/plan/preset/preset_library.h"
#include "core/plan/preset/preset_yaml.h"
#include "core/workbench/study/study_file.h"

namespace kvlens::cli {
namespace {

/// The GPU's length would take a CPU minutes and 6 GiB.
constexpr int64_t kCpuBenchTokens = 1024;
constexpr std::array kBenchPresets{"none",
                                   "fp8",
                                   "int8_per_token_head",
                                   "turboquant_k8v4",
                                   "turboquant_k8v4_spec_nc",
                                   "turboquant_4bit_nc",
                                   "turboquant_k3v4_nc",
                                   "turboquant_3bit_nc",
                                   "q8_0",
                                   "q4_0",
                                   "lens4"};

/// The preset with its new fits, and the model that they are for.
std::pair<Preset, ModelShape> with_new_fits(const Options& options,
                                            std::vector<std::string>& notes) {
  const Imported unbound = options.presets().front();
  options.check_spares(unbound);
  if (!options.from_checkpoint) check_calibratable(unbound.preset);
  const auto preset_for = [&](const ModelShape& shape) {
    return with_observer(options.for_model(unbound, shape).preset, options.observer,
                         options.percentile);
  };
  if (options.from_checkpoint) {
    if (is_capture_file(options.input))
      throw InputError("--from-checkpoint needs a model, and {} is a capture", options.input);
    const ModelShape shape = load_model_shape(options.input, console_progress());
    return {with_checkpoint_scales(preset_for(shape),
                                   ModelSource(options.input, console_progress()).weights_folder(),
                                   shape),
            shape};
  }
  CalibrationRequest request{options.input, options.calibration_files, options.tokens,
                             options.dtype.value_or(DType::float32)};
  if (is_capture_file(options.input)) {
    request.model.reset();
    request.files.insert(request.files.begin(), options.input);
  }
  const Compute compute =
      request.model ? compute_for_model(options) : choose_compute(options.device);
  const std::vector<CalibrationText> texts =
      calibration_texts(request, compute.model_device, notes, console_progress());
  const ModelShape& shape = texts[0].capture.shape;
  return {calibrated(preset_for(shape), texts, *compute.backend, console_progress()), shape};
}

}  // namespace

void capture(const Options& options) {
  options.check_output_file();
  const Compute compute = compute_for_model(options);
  const PreparedRun run =
      prepare_run(model_request(options, Reach::cache), Reach::cache, console_progress());
  print_warnings(run.notes);
  const Capture capture = capture_model(run, compute.model_device, console_progress());
  write_capture(Output(options.output, capture_kind()), capture, *compute.backend,
                console_progress());

  const std::string device =
      compute.model_device == compute.backend->device() ? compute.backend->device_name() : "CPU";
  if (options.json) {
    return print_json({{"output", options.output},
                       {"device", device_kind(compute.model_device)},
                       {"device_name", device},
                       {"layers", capture.layers.size()},
                       {"tokens", capture.tokens},
                       {"queries", run.query_positions.size()},
                       {"dtype", name_of(run.model.dtype)},
                       {"warnings", run.notes}});
  }
  print_line(fmt::format(
      "Wrote {}: {} layers, {} tokens{} and {} queries, run in {} on {}", options.output,
      capture.layers.size(), capture.tokens,
      options.text_file || options.token_ids_file ? "" : " of the model-written sample text",
      run.query_positions.size(), name_of(run.model.dtype), device));
}

void analyze(const Options& options) {
  const std::vector<Imported> presets = options.presets();
  const Compute compute = choose_compute(options.device);
  Analyzer analyzer(std::make_shared<Capture>(read_capture(options.input, console_progress())),
                    compute.backend);
  std::vector<Analysis> analyses;
  const ModelShape& shape = analyzer.capture().shape;
  for (const Imported& preset : presets) {
    const Plan plan = audited_plan(options.for_model(preset, shape), shape);
    analyses.push_back(analyzer.analyze(plan, console_progress()));
    print_warnings(plan.name, analyses.back().warnings());
  }
  report_analyses(analyses, analyzer.capture(), *compute.backend, options.json);
}

void calibrate(const Options& options) {
  options.check_output_file();
  std::vector<std::string> warnings;
  const auto [fitted, shape] = with_new_fits(options, warnings);
  const Preset preset = named_for_file(fitted, options.output);
  Output(options.output, preset_kind()).write(to_yaml(preset));
  std::ranges::move(plan_warnings(kvlens::resolve(preset, shape), shape.context),
                    std::back_inserter(warnings));
  print_warnings(warnings);
  if (options.json || !is_stream(options.output))
    report_calibration(preset, options.output, warnings, options.json);
}

void resolve(const Options& options) {
  const Imported unbound = options.presets().front();
  const ModelShape shape = load_model_shape(options.input, console_progress());
  const Imported imported = options.for_model(unbound, shape);
  const Plan plan = audited_plan(imported, shape);
  const int64_t context = options.context.value_or(shape.context);
  print_warnings(plan.faults.empty() ? plan_warnings(plan, context) : plan.warnings);
  plan.check_fits();
  report_plan(plan, shape, context,
              imported.source ? audit(imported, shape) : std::vector<Finding>(), options.json);
}

void bench(const Options& options) {
  std::vector<Preset> presets;
  for (const Imported& imported : options.presets()) presets.push_back(imported.preset);
  if (options.all_presets) presets.assign(builtin_presets().begin(), builtin_presets().end());
  if (presets.empty()) {
    for (const char* name : kBenchPresets) presets.push_back(load_preset(name).preset);
  }
  const Compute compute = choose_compute(options.device);
  BenchmarkShape shape{.batch = options.batch};
  if (!options.input.empty()) shape.follow(load_model_shape(options.input, console_progress()));
  shape.tokens = options.tokens.value_or(
      compute.backend->device() == Device::cuda ? shape.tokens : kCpuBenchTokens);
  report_benchmark(run_benchmark(*compute.backend, presets, shape, console_progress()), shape,
                   *compute.backend, options.json);
}

}  // namespace kvlens::cli
