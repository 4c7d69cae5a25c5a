#include "app/cli/commands.h"
#include "app/cli/console.h"
#include "app/cli/json_results.h"
#include "core/base/text.h"
#include "core/deploy/engines/plan_warnings.h"
#include "core/plan/preset/fit_file.h"
#include "core/plan/preset/preset_library.h"
#include "core/plan/preset/preset_yaml.h"
#include "core/workbench/deploying.h"

namespace kvlens::cli {
namespace {

void report_export(const Options& options, Exported result) {
  auto& [written, warnings] = result;
  warnings.insert(warnings.end(), written.notes.begin(), written.notes.end());
  print_warnings(warnings);
  std::vector<std::string> files;
  files.reserve(written.files.size());
  for (const ExportFile& file : written.files) files.push_back(file.path);
  const std::string diff = diff_of(written);
  if (options.json) {
    return print_json({{"output", options.output},
                       {"to", options.export_format},
                       {"files", files},
                       {"install", written.install},
                       {"command", written.command},
                       {"diff", diff},
                       {"dry_run", options.dry_run},
                       {"warnings", warnings}});
  }
  if (is_stream(options.output) && !options.dry_run) return;  // which may be stdout itself
  print_line((options.dry_run ? "Would write " : "Wrote ") + joined(files, " and "));
  const auto print_text = [](const std::string& text) {
    if (!text.empty()) print_line(replace_all(text.substr(0, text.size() - 1), "\r", ""));
  };
  print_text(diff);
  if (options.dry_run && !written.files[0].before) print_text(written.files[0].content);
  if (!written.commands().empty()) print_line(written.commands());
}

}  // namespace

void export_preset(const Options& options) {
  const Engine* engine = find_engine(options.export_format);
  const std::optional<Output> own_format =
      engine == nullptr ? std::optional(options.checked_output(preset_kind())) : std::nullopt;
  const Imported imported = options.presets().front();
  const Workbench::Shared workbench = options.open_shape();
  const ModelShape& shape = workbench->shape();
  Deployment deployment = options.deployment(std::span(&imported, 1), shape);
  deployment.target = {engine};
  ResolvedPreset subject = options.overrides.resolve(imported, shape, deployment);
  subject.plan.check_fits();
  subject.preset = named_for_file(subject.preset, options.output);
  subject.plan.name = subject.preset.name;
  if (own_format) {
    if (!options.dry_run) write_preset(*own_format, subject.preset);
    return report_export(options, {{{{options.output, to_yaml(subject.preset)}}},
                                   plan_warnings(subject.plan, shape.context)});
  }
  ExportRequest request{
      std::move(subject),
      engine,
      export_options(options.engine, *engine, options.choice_with(std::span(&imported, 1), shape),
                     deployment, workbench->served_name(*engine)),
      options.output,
      options.nearest,
      options.dry_run};
  request.options.inputs = options.inputs();
  if (imported.is_foreign()) request.options.source = imported.source;
  try {
    report_export(options, workbench->export_plan(request, console_progress()));
  } catch (const NearestPlanOffered& refusal) {
    throw InputError("{}\nTo export the nearest plan, add --nearest.{}", refusal.what(),
                     refusal.fork_serves_it
                         ? " If you run the fork amd-dlimpus/vllm, add --vllm-fork instead."
                         : "");
  }
}

}  // namespace kvlens::cli
