#include "app/cli/commands.h"
#include "app/cli/console.h"
#include "app/cli/json_results.h"
#include "app/cli/tuning.h"
#include "core/model/weights/model_names.h"
#include "core/plan/preset/fit_file.h"
#include "core/plan/preset/preset_library.h"
#include "core/plan/preset/preset_yaml.h"
#include "core/workbench/tables/tuning_tables.h"

namespace kvlens::cli {

void tune(const Options& options) {
  const Output output = options.checked_output(preset_kind());
  check_room_for_fits(output);
  const std::vector<Imported> base = options.presets();
  const SearchOptions search(options, base);
  const Workbench::Shared workbench = options.open_model(ModelOutput::logits);
  const ModelShape& shape = workbench->shape();
  TuneRequest request = search.request(shape, options.deployment(base, shape));
  request.trials.tokens = options.tokens;

  TuningLog log;
  const auto follow = [&](const Tuning& so_far) {
    log.add(so_far);
    if (!so_far.chosen || !so_far.built_ins.empty()) return;
    // The plan is saved as soon as it is known, so that nothing that follows can lose it.
    Preset preset = so_far.chosen->preset;
    if (!output.is_stream()) preset.name = output.path().stem();
    write_preset(output, named_for_file(preset, output.path()));
  };
  const Answer<TuneRequest> tuning = workbench->tune(request, true, follow, console_progress());

  std::vector<std::string> warnings = tuning->notes;
  std::ranges::move(tuning->warnings(), std::back_inserter(warnings));
  print_warnings(warnings);
  if (options.json) return print_json(tuning_json(*tuning, log, *workbench, options, warnings));
  if (output.is_stream()) return;
  print_tables(tuning_tables(*tuning, provenance_name(shape)));
  print_line("\nWrote " + options.output);
}

}  // namespace kvlens::cli
