#include "core/deploy/engines/export.h"

#include <algorithm>
#include <list>

#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/output.h"
#include "core/base/text.h"

namespace kvlens {
namespace {

namespace fs = std::filesystem;

/// Nothing if there is no such file, or if it is no text.
std::optional<std::string> present_text(const fs::path& path) {
  try {
    return fs::is_regular_file(path) && !is_stream(path) ? std::optional(read_text(path))
                                                         : std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

ExportOptions unnamed(ExportOptions options) {
  options.previews = true;
  return options;
}

bool is_ours(const fs::path& path) {
  return present_text(path).value_or("").find(kExportMark) != std::string::npos;
}

/// JSON holds no mark, so the files of one export vouch for each other.
void check_companions(const Export& prepared, const fs::path& output) {
  const bool repeats = std::ranges::any_of(prepared.files, is_ours, &ExportFile::path);
  for (const ExportFile& file : prepared.files) {
    if (file.path == output) continue;
    if (is_stream(output))
      throw InputError("{}: this export has several files, so it needs a folder or a file's name",
                       output.string());
    if (fs::exists(file.path) && !is_ours(file.path) &&
        !(repeats && file.path.extension() == ".json")) {
      throw InputError(
          "{}: this export would replace it, and no earlier one wrote it; move it, or export "
          "elsewhere",
          file.path.string());
    }
  }
}

}  // namespace

std::vector<std::string> export_obstacles(const Plan& plan, const Engine& engine,
                                          const ExportOptions& options) {
  std::vector<std::string> obstacles = plan.faults;
  if (obstacles.empty()) obstacles = verdict_on(plan, engine, options).differences;
  if (plan.missing_layers > 0) {
    obstacles.push_back(
        fmt::format("the capture has only {} of {} layers; export against the model's config.json",
                    plan.layers.size(), plan.layers.size() + plan.missing_layers));
  }
  return obstacles;
}

std::string refusal_of(const Engine& engine, const std::vector<std::string>& obstacles) {
  return fmt::format("{} cannot serve this plan:\n- {}", engine.title, joined(obstacles, "\n- "));
}

Export prepare_export(const Plan& plan, const Engine& engine, const ExportOptions& options,
                      const fs::path& output) {
  if (const std::vector<std::string> obstacles = export_obstacles(plan, engine, options);
      !obstacles.empty()) {
    throw InputError("{}", refusal_of(engine, obstacles));
  }
  return engine.write({plan, verdict_on(plan, engine, options).offer, options, output});
}

Export export_plan(const Plan& plan, const Engine& engine, ExportOptions options, fs::path output) {
  if (fs::is_directory(output))
    output /= prepare_export(plan, engine, unnamed(options), engine.file_name).files[0].path;
  const bool replaces_source = options.source && fs::exists(output) &&
                               fs::exists(options.source->path) &&
                               fs::equivalent(output, options.source->path);
  const bool has_own_source = options.source && options.source->format == engine.name;
  if (replaces_source && !has_own_source)
    throw InputError("{}: the output would overwrite an input", output.string());
  // The file may have changed since it was imported, so it is read again.
  if (const std::optional<std::string> text = present_text(output);
      text && (replaces_source || !has_own_source)) {
    options.replaced = SourceFile{output, *text, std::string(engine.name)};
  }
  Export prepared = prepare_export(plan, engine, options, output);
  check_companions(prepared, output);
  // The files belong together, so none is replaced until all are written.
  std::list<PendingWrite> drafts;
  for (const ExportFile& file : prepared.files)
    drafts.emplace_back(Output(file.path, {"a config", [](const fs::path&) { return true; }}),
                        std::array{std::string_view(file.content)});
  for (PendingWrite& draft : drafts) draft.commit();
  return prepared;
}

}  // namespace kvlens
