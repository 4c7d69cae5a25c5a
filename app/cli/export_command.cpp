#include <nlohmann/json.hpp>

#include "app/cli/commands.h"
#include "app/cli/console.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/deploy/engines/preview.h"
#include "core/deploy/import/audit.h"
#include "core/measure/errors/analyzer.h"
#include "core/model/capture/capture_file.h"
#include "core/model/forward/model_request.h"
#include "core/plan/preset/preset_library.h"
#include "core/plan/preset/preset_yaml.h"
#include "core/workbench/study/study_file.h"

namespace kvlens::cli {
namespace {

/// The mean output error of both plans, if the model was given as a capture with queries.
std::string measured_errors(const Options& options, const Plan& own, const Plan& nearest) {
  const auto capture = is_capture_file(options.input)
                           ? read_study(options.input, console_progress()).capture
                           : nullptr;
  if (!capture || capture->layers.empty())
    return "Give a capture as MODEL to have its error measured.";
  Analyzer analyzer(capture, choose_compute(options.device).backend);
  const auto figures = [&](const Plan& plan) {
    const Analysis analysis = analyzer.analyze(plan, console_progress());
    const Metric metric =
        analysis.mean(Metric::output_nmse) ? Metric::output_nmse : Metric::key_nmse;
    return fmt::format("{} {:.2e} at {:.2f} bits a value", name_of(metric),
                       analysis.mean(metric).value_or(0),
                       footprint(plan, analysis.tokens).bits_per_value());
  };
  return fmt::format("Measured on this capture: {}, against this plan's {}.", figures(nearest),
                     figures(own));
}

/// The plan itself if the engine serves it, and with --nearest else the nearest.
Plan servable(const Options& options, const Preset& preset, Plan plan, const ModelShape& shape,
              const Engine& engine, const ExportOptions& settings) {
  const ExportPreview preview = preview_export(preset, shape, engine, settings);
  if (!preview.nearest || !preview.served)
    return plan;  // which is then refused, if need be, with the reasons
  const std::string refusal =
      fmt::format("{}\nThe nearest plan that it can serve has {}.",
                  refusal_of(engine, preview.obstacles), summary_of(*preview.served));
  if (options.nearest) {
    Plan served = *preview.served;
    served.warnings = {refusal + " That was written."};
    return served;
  }
  const bool needs_fork = preview.is_for_fork && !settings.vllm_fork;
  throw InputError("{}\n{}\nTo write that one, add --nearest{}.", refusal,
                   measured_errors(options, plan, *preview.served),
                   needs_fork ? "; or for the fork, --vllm-fork" : "");
}

void report_export(const Options& options, const Export& written,
                   std::vector<std::string> warnings) {
  warnings.insert(warnings.end(), written.notes.begin(), written.notes.end());
  print_warnings(warnings);
  std::vector<std::string> files;
  files.reserve(written.files.size());
  for (const ExportFile& file : written.files) files.push_back(file.path);
  if (options.json) {
    return print_json({{"output", options.output},
                       {"to", options.target},
                       {"files", files},
                       {"command", written.command},
                       {"warnings", warnings}});
  }
  if (is_stream(options.output)) return;  // which may be stdout itself
  print_line("Wrote " + joined(files, " and "));
  if (!written.command.empty()) print_line(written.command);
}

}  // namespace

void export_preset(const Options& options) {
  options.check_output();
  const Imported unbound = options.presets().front();
  const ModelShape shape = load_model_shape(options.input, console_progress());
  Imported imported = options.for_model(unbound, shape);
  const Engine* engine = find_engine(options.target);
  imported.preset = named_for_file(imported.preset, options.output);
  Plan plan = audited_plan(imported, shape);
  plan.check_fits();
  if (engine == nullptr) {
    options.check_spares(imported);
    Output(options.output, preset_kind()).write(to_yaml(imported.preset));
    return report_export(options, {{{options.output, {}}}}, plan_warnings(plan, shape.context));
  }
  ExportOptions settings = options.engine;
  if (imported.is_foreign()) settings.source = imported.source;
  plan = servable(options, imported.preset, std::move(plan), shape, *engine, settings);
  report_export(options, export_plan(plan, *engine, settings, options.output), plan.warnings);
}

}  // namespace kvlens::cli
