#include "app/cli/commands.h"
#include "app/cli/console.h"
#include "app/cli/tuning_report.h"
#include "core/base/error.h"
#include "core/plan/preset/preset_library.h"
#include "core/plan/preset/preset_yaml.h"

namespace kvlens::cli {
namespace {

/// One `--pin`, or `--ignore`, which pins to `none`.
struct Pin {
  const char* flag;
  LayerList layers;
  Imported preset;
};

Pin read_pin(const char* flag, const std::string& layers, const std::string& preset) {
  try {
    return {flag, parse_layer_list(layers), load_preset(preset)};
  } catch (const InputError& error) {
    throw InputError("{}: {}", flag, error.what());
  }
}

std::vector<Pin> read_pins(const Options& options) {
  std::vector<Pin> pins;
  for (const std::string& pin : options.pins) {
    const size_t equals = pin.rfind('=');
    if (equals == std::string::npos)
      throw InputError("--pin: expected LAYERS=PRESET, as in 0-1=fp8, found '{}'", pin);
    pins.push_back(read_pin("--pin", pin.substr(0, equals), pin.substr(equals + 1)));
  }
  if (options.ignore) pins.push_back(read_pin("--ignore", *options.ignore, "none"));
  return pins;
}

void add_pin(const Pin& pin, const Options& options, const ModelShape& shape, Scope& scope) {
  std::vector<std::string> doubts;
  for (const LayerSelector& selector : pin.layers) {
    if (const auto doubt = doubt_about(selector, pin.flag, shape)) doubts.push_back(*doubt);
  }
  print_warnings(doubts);
  const std::vector<int> pinned = matches(pin.layers, shape);
  for (const LayerPlan& layer :
       kvlens::resolve(options.for_model(pin.preset, shape).preset, shape).layers) {
    if (std::ranges::binary_search(pinned, layer.shape.index))
      scope.pins[layer.shape.index] = layer.codecs;
  }
}

void search(const Goal& goal, const ModelRun& run, const Options& options) {
  Tuner tuner(*run.model, run.prepared.passage,
              options.tokens.value_or(default_tuning_tokens(run.model->backend().device())));
  TuningLog log;
  const auto follow = [&](const Tuning& so_far) {
    log.add(so_far);
    if (!so_far.chosen || !so_far.built_ins.empty()) return;
    // The plan is saved as soon as it is known, so that nothing that follows can lose it.
    Preset preset = so_far.chosen->preset;
    if (!is_stream(options.output)) preset.name = std::filesystem::path(options.output).stem();
    Output(options.output, preset_kind()).write(to_yaml(named_for_file(preset, options.output)));
  };
  const Tuning tuning = tuner.tune(goal, follow, console_progress());
  print_warnings(tuning.warnings());
  if (options.json || !is_stream(options.output)) report_tuning(tuning, log, run, options);
}

}  // namespace

void tune(const Options& options) {
  options.check_output_file();
  const std::vector<Imported> base = options.presets();
  std::vector<Imported> candidates;
  candidates.reserve(options.candidates.size());
  for (const std::string& name : options.candidates) candidates.push_back(load_preset(name));
  const std::vector<Pin> pins = read_pins(options);
  for (const Imported& preset : base) options.check_spares(preset);
  for (const Imported& preset : candidates) options.check_spares(preset);
  for (const Pin& pin : pins) options.check_spares(pin.preset);

  const Compute compute = compute_for_model(options);
  ModelRun run(model_request(options, Reach::logits), compute);
  const ModelShape& shape = run.prepared.model.config.shape;

  Goal goal{{find_engine(options.target), options.engine},
            options.budget().value(),
            options.context.value_or(0),
            options.trials};
  Scope& scope = goal.scope;
  scope.keep = {options.keep_first.value_or(0), options.keep_last.value_or(0)};
  for (const Imported& preset : base)
    scope.keep = scope.base.emplace(options.for_model(preset, shape).preset).keep;
  for (const Imported& preset : candidates)
    scope.candidates.push_back(options.for_model(preset, shape).preset.codecs);
  for (const Pin& pin : pins) add_pin(pin, options, shape, scope);

  run.set_dtype(
      options.dtype.value_or(default_tuning_dtype(run.prepared.model, compute.model_device)));
  try {
    search(goal, run, options);
  } catch (const TypeOverflow&) {
    if (options.dtype || run.prepared.model.dtype != DType::float16) throw;
    print_status("The model overflows in float16, so it runs in bfloat16.");
    run.set_dtype(DType::bfloat16);
    search(goal, run, options);
  }
}

}  // namespace kvlens::cli
