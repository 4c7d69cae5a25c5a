#include "app/cli/commands.h"
#include "app/cli/console.h"
#include "app/cli/job_results.h"
#include "app/cli/json_results.h"
#include "core/deploy/engines/plan_warnings.h"
#include "core/measure/calibration/calibrate.h"
#include "core/model/capture/capture_file.h"
#include "core/plan/preset/fit_file.h"
#include "core/plan/preset/preset_edits.h"
#include "core/plan/preset/preset_library.h"
#include "core/plan/preset/preset_yaml.h"
#include "core/workbench/tables/plan_tables.h"

namespace kvlens::cli {

void print_result(const Calibrated& fitted, const Measured& on, const Options& options) {
  std::vector<std::string> warnings = fitted.notes;
  std::ranges::move(plan_warnings(kvlens::resolve(fitted.preset, on.shape), on.shape.context),
                    std::back_inserter(warnings));
  print_warnings(warnings);
  if (options.json) {
    return print_json({{"output", options.output},
                       {"calibration", calibrations_json(fitted.preset)},
                       {"warnings", warnings}});
  }
  if (!is_stream(options.output)) print_table(calibration_table(fitted.preset));
}

void calibrate(const Options& options) {
  const Output output = options.checked_output(preset_kind());
  check_room_for_fits(output);
  const Imported imported = options.presets().front();
  if (!options.from_checkpoint) check_calibratable(imported.preset);
  const bool is_capture = is_capture_file(options.input);
  if (options.from_checkpoint && is_capture)
    throw InputError("--from-checkpoint needs a model, but {} is a capture", options.input);
  const Workbench::Shared workbench = options.open_shape();
  const ModelShape& shape = workbench->shape();
  Calibrated fitted = workbench->calibrate(
      {.preset = with_observer(options.overrides.apply(imported, shape).preset, options.observer,
                               options.percentile),
       .files = {options.calibration_files.begin(), options.calibration_files.end()},
       .uses_open_capture = is_capture,
       .tokens = options.tokens,
       .dtype = options.dtype,
       .context = options.choice.sizes.context.value_or(0),
       .checkpoint = options.from_checkpoint ? std::optional(options.input) : std::nullopt},
      console_progress());
  fitted.preset = named_for_file(fitted.preset, options.output);
  write_preset(output, fitted.preset);
  print_result(fitted, {shape, {}, {}}, options);
  if (!options.json && !output.is_stream()) print_line("\nWrote " + options.output);
}

}  // namespace kvlens::cli
