#include "app/cli/commands.h"

#include "app/cli/console.h"
#include "app/cli/json_results.h"
#include "core/deploy/engines/plan_warnings.h"
#include "core/deploy/import/audit.h"
#include "core/model/capture/capture_file.h"
#include "core/model/weights/model_names.h"
#include "core/plan/preset/preset_library.h"
#include "core/workbench/tables/plan_tables.h"
#include "core/workbench/tables/timing_tables.h"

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
                                   "lens4",
                                   "lens3_graded"};

}  // namespace

void capture(const Options& options) {
  const Output output = options.checked_output(capture_kind());
  const Workbench::Shared workbench = options.open_model(ModelOutput::cache);
  workbench->save_capture(output, console_progress());

  const Capture& capture = workbench->capture();
  Compute& compute = workbench->compute();
  const std::string device =
      compute.model_device() == Device::cpu && compute.backend()->device() != Device::cpu
          ? "CPU"
          : compute.backend()->device_name();
  const size_t queries = spread_queries(capture.tokens, options.queries).size();
  const std::string_view dtype = name_of(capture.layers.front().cache.key.dtype);
  if (options.json) {
    return print_json({{"output", options.output},
                       {"device", device_kind(compute.model_device())},
                       {"device_name", device},
                       {"layers", capture.layers.size()},
                       {"tokens", capture.tokens},
                       {"queries", queries},
                       {"dtype", dtype},
                       {"warnings", workbench->notes()}});
  }
  if (output.is_stream()) return;
  print_line(fmt::format(
      "Wrote {}: {} layers, {} tokens{} and {} queries. The model ran in {} on {}.", options.output,
      capture.layers.size(), capture.tokens,
      !options.text_files.empty() || options.token_ids_file ? ""
                                                            : " of the model-written sample text",
      queries, dtype, device));
}

void resolve(const Options& options) {
  const Imported imported = options.presets().front();
  const Workbench::Shared workbench = options.open_shape();
  const ModelShape& shape = workbench->shape();
  const Deployment deployment = options.deployment(std::span(&imported, 1), shape);
  const auto [preset, plan] = options.overrides.resolve(imported, shape, deployment);
  print_warnings(plan.fit_errors.empty() ? plan_warnings(plan, deployment.context, &deployment)
                                         : plan.warnings);
  plan.check_fits();
  if (!options.json)
    return print_table(
        plan_table(plan, provenance_name(shape), deployment, as_edited(preset, shape).name));
  print_json(plan_json(plan, shape, deployment,
                       imported.source ? audit(options.overrides.apply(imported, shape), shape)
                                       : std::vector<Diagnostic>()));
}

void bench(const Options& options) {
  // By name, so that `--keep-last` and its like reach these presets too.
  Options named = options;
  if (options.all_presets) {
    for (const Preset& builtin : builtin_presets()) named.preset_names.push_back(builtin.name);
  } else if (options.preset_names.empty()) {
    named.preset_names.assign(kBenchPresets.begin(), kBenchPresets.end());
  }
  std::vector<Preset> presets;
  for (const Imported& imported : named.presets()) presets.push_back(imported.preset);
  const std::shared_ptr<Backend> backend = make_compute(options.device)->backend();
  BenchmarkShape shape(options.input.empty() ? usual_benchmark_model()
                                             : options.open_shape()->shape());
  shape.batch = options.choice.sizes.batch;
  shape.tokens =
      options.tokens.value_or(backend->device() == Device::cuda ? shape.tokens : kCpuBenchTokens);
  const Benchmark benchmark = run_benchmark(*backend, presets, shape, console_progress());
  options.json ? print_json(benchmark_json(benchmark, shape, *backend))
               : print_table(benchmark_table(benchmark, shape, backend->device_name()));
}

}  // namespace kvlens::cli
