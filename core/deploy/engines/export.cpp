#include "core/deploy/engines/export.h"

#include <algorithm>
#include <list>

#include "core/base/diff.h"
#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/output.h"
#include "core/base/text.h"
#include "core/deploy/engines/allocation.h"
#include "core/deploy/engines/common/heading.h"
#include "core/deploy/engines/common/rewriting.h"
#include "core/deploy/engines/common/server_export.h"
#include "core/deploy/engines/config_files.h"

namespace kvlens {
namespace {

namespace fs = std::filesystem;

/// Nothing if there is no such file, or if it is blank.
std::optional<SourceFile> read_existing(const fs::path& path) {
  if (!fs::is_regular_file(path) || is_stream(path)) return std::nullopt;
  SourceFile file{path, read_text(path)};
  return trimmed(file.text).empty() ? std::nullopt : std::optional(std::move(file));
}

/// The importer names one engine, but a file of few flags is a config for several.
bool has_own_source(const Engine& engine, const ExportOptions& options) {
  if (options.source->format == engine.server().name) return true;
  try {
    check_config(engine, *options.source);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

Paths inputs_of(const ExportOptions& options) {
  Paths inputs = options.inputs;
  if (options.source) inputs.emplace_back(options.source->path);
  return inputs;
}

/// For the engine's config under the name that the user chose.
Output config_output(const Engine& engine, const ExportOptions& options, const fs::path& path) {
  const bool updates_source = is_source(options, path) && has_own_source(engine, options);
  return {path,
          {fmt::format("a config for {} that KV Lens can update", engine.title),
           [&engine](const fs::path& existing) {
             if (const auto file = read_existing(existing)) check_config(engine, *file);
             return true;
           }},
          updates_source ? Paths() : inputs_of(options)};
}

constexpr const char* kCompanionKind = "one that an earlier export wrote";

/// For a config under a name that the export chose.
Output companion_output(const Engine& engine, const ExportOptions& options, const fs::path& path) {
  return {path,
          {kCompanionKind,
           [&engine](const fs::path& existing) {
             const std::optional<SourceFile> file = read_existing(existing);
             if (file) check_config(engine, *file);
             return !file || file->text.find(kExportMark) != std::string::npos;
           }},
          inputs_of(options)};
}

/// `config` is the file whose heading would list these scales.
Output scales_output(const ExportFile& scales, const ExportOptions& options,
                     const fs::path& config) {
  return {scales.path,
          {fmt::format("{}, or was changed since", kCompanionKind),
           [content = scales.content, config](const fs::path& existing) {
             const std::string text = read_text(existing);
             return text == content ||
                    heading_lists(read_existing(config).value_or(SourceFile()).text, text);
           }},
          inputs_of(options)};
}

/// FastDeploy's output may name its scales, and then its config goes beside them.
bool may_name_scales(const Engine& engine, const fs::path& output) {
  return !engine.scale_files.empty() && output.extension() == ".json";
}

void check_name(const Engine& engine, const fs::path& output) {
  if (engine.check_name == nullptr || is_stream(output)) return;
  if (engine.syntax != nullptr) {
    const std::optional<SourceFile> file = read_existing(output);
    if (file ? is_launch_file(*file) : new_format(engine, output) != launch::Format::config) return;
  }
  engine.check_name(output);
}

Export written_by(const Engine& engine, ExportJob job) {
  job.memory_options = memory_options(job.plan, engine, job.options.deployment);
  if (engine.syntax == nullptr) return engine.write(job);
  Export prepared = write_server(job, engine, {engines()});
  if (lacks_fits(job.plan, engine))
    prepared.notes.emplace_back("The plan lacks its fits, so the export first calibrates it.");
  return prepared;
}

EngineSetting servable_setting(const Plan& plan, const Engine& engine,
                               const ExportOptions& options) {
  if (const std::vector<std::string> blockers = export_blockers(plan, engine, options);
      !blockers.empty()) {
    throw InputError("{}", refusal_of(engine, blockers));
  }
  return check_compatibility(plan, engine, options).setting;
}

/// One for each file. Throws `InputError` if any must not be written.
std::vector<Output> outputs_for(const Export& prepared, const ExportOptions& options,
                                const fs::path& output) {
  if (is_stream(output) && prepared.files.size() > 1) {
    throw InputError("{}: this export has several files; name a folder or a file instead",
                     output.string());
  }
  std::vector<Output> outputs;
  for (const ExportFile& file : prepared.files) {
    if (std::ranges::count(prepared.files, file.path, &ExportFile::path) > 1)
      throw InputError("{}: the export needs this name for another file", file.path.string());
    outputs.push_back(
        file.kind                   ? Output(file.path, *file.kind, inputs_of(options))
        : file.config_of == nullptr ? scales_output(file, options, prepared.files[0].path)
        : file.path == output       ? config_output(*file.config_of, options, file.path)
                                    : companion_output(*file.config_of, options, file.path));
  }
  return outputs;
}

/// A config that exists keeps its byte-order mark and its line ends.
void fit_to_existing(ExportFile& file) {
  if (file.config_of == nullptr || !read_existing(file.path)) return;
  file.before = read_start(file.path, fs::file_size(file.path));
  file.content = with_line_ends_of(*file.before, file.content);
}

std::optional<std::string> other_model_of_fits(const Plan& plan) {
  std::optional<std::string> other;
  for (const LayerPlan& layer : plan.layers) {
    for_each_codec(layer, [&](Side, const Codec&, const SharedCalibration& saved) {
      if (!other && !layer.ignored && saved) other = model_mismatch(saved->model, plan.model);
    });
  }
  return other;
}

struct Draft {
  Export prepared;
  std::vector<Output> outputs;
};

/// Reads the file that is edited. Even the source is read again, as it may have changed.
void open_output(const Engine& engine, ExportOptions& options, const fs::path& output) {
  config_output(engine, options, output);
  check_name(engine, output);
  options.replaced = read_existing(output);
}

Draft draft_of(const Plan& plan, const Engine& engine, ExportOptions options, fs::path output) {
  std::error_code ignored;
  if (engine.syntax != nullptr) {  // what a server can do depends on its other flags
    if (fs::is_directory(output, ignored)) output /= engine.file_name;
    open_output(engine, options, output);
    options.deployment.flags = flags_after_export(engine, options, output, engines());
  }
  const EngineSetting setting = servable_setting(plan, engine, options);
  if (engine.syntax == nullptr) {
    if (fs::is_directory(output, ignored)) {
      const ExportOptions keeping_nothing{options.vllm_fork, options.convention,
                                          options.deployment};
      output /=
          engine.write({plan, setting, keeping_nothing, engine.file_name, {}, true}).files[0].path;
    }
    if (!may_name_scales(engine, output) || !setting.codecs.key.has_static_scale())
      open_output(engine, options, output);
  }
  const auto read_companion = [&](const Engine& owner, const fs::path& path) {
    return is_stream(output) ? std::nullopt
                             : read_existing(companion_output(owner, options, path).path());
  };
  Export prepared = written_by(engine, {plan, setting, options, output, {}, false, read_companion});
  std::vector<Output> outputs = outputs_for(prepared, options, output);
  std::ranges::for_each(prepared.files, fit_to_existing);
  if (options.replaced && options.source && options.source->format == engine.server().name &&
      !is_source(options, output)) {
    prepared.notes.push_back(
        fmt::format("The other settings in {} were kept. None were copied from {}.",
                    output.string(), options.source->path));
  }
  return {std::move(prepared), std::move(outputs)};
}

}  // namespace

std::vector<std::string> export_blockers(const Plan& plan, const Engine& engine,
                                         const ExportOptions& options) {
  std::vector<std::string> blockers = plan.fit_errors;
  if (blockers.empty()) blockers = check_compatibility(plan, engine, options).differences;
  if (const auto other = engine.loads_plans() ? other_model_of_fits(plan) : std::nullopt)
    blockers.push_back(fmt::format("its calibration was made on {}; calibrate it again", *other));
  if (plan.missing_layers > 0) {
    blockers.push_back(
        fmt::format("the capture has only {} of {} layers; export against the model's config.json",
                    plan.layers.size(), plan.layers.size() + plan.missing_layers));
  }
  return blockers;
}

bool lacks_fits(const Plan& plan, const Engine& engine) {
  return engine.loads_plans() && !plugin::layers_lacking_fits(plan).empty();
}

std::string refusal_of(const Engine& engine, const std::vector<std::string>& blockers) {
  return fmt::format("{} cannot serve this plan:\n- {}", engine.title, joined(blockers, "\n- "));
}

Export prepare_export(const Plan& plan, const Engine& engine, const ExportOptions& options,
                      const fs::path& output) {
  const EngineSetting setting = servable_setting(plan, engine, options);
  if (output.empty())
    return written_by(engine, {plan, setting, options, engine.file_name, {}, true});
  check_name(engine, output);
  return written_by(engine, {plan, setting, options, output});
}

void check_export_output(const Engine& engine, const ExportOptions& options, fs::path output) {
  if (std::error_code ignored; fs::is_directory(output, ignored)) output /= engine.file_name;
  if (may_name_scales(engine, output)) {
    scales_output({output, {}}, options, fs::path(output).replace_extension(".yaml"));
  } else {
    config_output(engine, options, output);
  }
  check_name(engine, output);
}

Export draft_export(const Plan& plan, const Engine& engine, ExportOptions options,
                    fs::path output) {
  return draft_of(plan, engine, std::move(options), std::move(output)).prepared;
}

std::string diff_of(const Export& prepared) {
  std::string diff;
  for (const ExportFile& file : prepared.files) {
    if (file.before) diff += unified_diff(*file.before, file.content, file.path.string());
  }
  return diff;
}

Export export_plan(const Plan& plan, const Engine& engine, ExportOptions options, fs::path output) {
  const Draft draft = draft_of(plan, engine, std::move(options), std::move(output));
  if (lacks_fits(plan, engine)) {
    throw InputError("{}: it has no fits for {}; calibrate it first", plan.name,
                     layer_list(plugin::layers_lacking_fits(plan)));
  }
  // The files belong together, so none is replaced until all are written.
  std::list<PendingWrite> pending;
  for (size_t i = 0; i < draft.outputs.size(); ++i) {
    const ExportFile& file = draft.prepared.files[i];
    const std::string content = file.bytes ? file.bytes() : file.content;
    pending.emplace_back(draft.outputs[i], std::array{std::string_view(content)});
  }
  for (PendingWrite& file : pending) file.commit();
  return draft.prepared;
}

}  // namespace kvlens
