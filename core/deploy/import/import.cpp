#include "core/deploy/import/import.h"

#include <algorithm>
#include <numeric>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/deploy/engines/common/server_import.h"
#include "core/deploy/engines/config_files.h"
#include "core/deploy/engines/unread_formats.h"
#include "core/deploy/import/checkpoint.h"
#include "core/model/config/kv_quantization.h"
#include "core/plan/preset/preset_library.h"
#include "core/plan/preset/preset_yaml.h"

namespace kvlens {
namespace {

namespace fs = std::filesystem;

/// A server's own config with sizes and no KV flag stands for its default cache.
bool import_server_config(const ImportJob& job, const SourceFile& file, const Engine* engine,
                          bool is_likeliest) {
  const std::vector<Server> servers = servers_in(file, std::span(&engine, 1));
  const Server& server = servers.at(0);
  if (server.with_role(ServerOption::Role::cache).empty() &&
      (!is_likeliest || setup_of(server).sizes == ServerSizes()))
    return false;
  check_settled(server, servers);
  const std::string name = job.preset().name;
  job.result = imported_from(server, job.shape);
  job.preset().name = name;
  return true;
}

/// Imports a YAML or JSON file, and names its format. Empty if it has no KV settings.
std::string_view import_any_format(const ImportJob& job, const SourceFile& file) {
  if (import_checkpoint(job)) return "checkpoint";
  const std::vector<Recognition> matches = recognize_config(job.root, file.text);
  for (const auto& [engine, score] : matches) {
    if ((engine->read != nullptr && engine->read(job)) ||
        (engine->syntax != nullptr && score > 0 && !is_launch_file(file) &&
         import_server_config(job, file, engine, score == matches[0].score)))
      return engine->name;
  }
  return {};
}

[[noreturn]] void refuse_as_empty(const SourceFile& file, int line) {
  refuse_unread_settings(file);
  throw YamlError(
      file.path, line,
      fmt::format("this file has no KV settings{}", file.text.find("\u00A0") == std::string::npos
                                                        ? ""
                                                        : "; its no-break spaces may hide them"));
}

/// Keeps only the sizes and the flags that both have.
void keep_common(ServerSetup& setup, const ServerSetup& other) {
  const auto keep = [](auto& own, const auto& theirs) {
    if (own != theirs) own = {};
  };
  keep(setup.model, other.model);
  keep(setup.sizes.context, other.sizes.context);
  keep(setup.sizes.batch, other.sizes.batch);
  keep(setup.sizes.gpus, other.sizes.gpus);
  keep(setup.sizes.utilization, other.sizes.utilization);
  std::erase_if(setup.flags,
                [&](const auto& flag) { return std::ranges::count(other.flags, flag) == 0; });
}

/// A script, a compose file, a manifest, a unit or the like.
Imported import_launch_file(const SourceFile& file, const ModelShape& shape) {
  const std::vector<Server> servers = servers_in(file, engines());
  if (servers.empty()) refuse_as_empty(file, 1);
  std::vector<size_t> chosen(servers.size());
  std::iota(chosen.begin(), chosen.end(), 0);
  try {
    chosen = chosen_servers(servers, chosen, file.server, shape.name, false);
  } catch (const SeveralServers& error) {
    if (!shape.layers.empty() || !file.server.empty()) throw;
    return {.preset = {},
            .source = SourceFile{file.path, file.text, std::string(servers[0].engine->name)},
            .diagnostics = {{"", 0, error.what(), Diagnostic::Kind::error}}};
  }
  const Server& server = servers[chosen[0]];
  // Such as OLLAMA_HOST alone, which a client has too.
  if (server.is_bare() && server.launch.words.empty() && server.launch.image.empty())
    refuse_as_empty(file, 1);
  const std::vector<Diagnostic> doubts = check_settled(server, servers);
  Imported result = imported_from(server, shape);
  std::vector<Diagnostic>& findings = result.diagnostics;
  findings.insert(findings.end(), doubts.begin(), doubts.end());
  ServerSetup& setup = result.server.value();
  const ServerSizes own_sizes = setup.sizes;
  for (const size_t other : std::span(chosen).subspan(1))
    keep_common(setup, imported_from(servers[other], shape).server.value());
  const auto note = [&](std::string text) {
    findings.push_back({file.path, server.place().line, std::move(text)});
  };
  if (setup.sizes != own_sizes)
    note(
        "The servers in this file differ in their sizes, so those were not read. Choose one with "
        "--server NAME.");
  if (file.server.empty() &&
      std::ssize(chosen) < std::ranges::count(servers, false, &Server::is_bare))
    note(fmt::format("Of the servers in this file, {} was read, as it names this model.",
                     server.name));
  result.source = {file.path, file.text, std::string(server.engine->name), file.server};
  return result;
}

/// A recipe card is Markdown after its settings.
std::string front_matter(const std::string& text) {
  static const Regex fenced(R"((?s)\A\s*(?:---|\+\+\+)\K.*?(?=\n(?:---|\+\+\+)))");
  const std::vector<std::string_view> found = fenced.find_all(text);
  return found.empty() ? text : std::string(found[0]);
}

/// Other tools keep the last of two equal keys, and say nothing.
void warn_of_repeats(const ImportJob& job, const YamlEntry& entry) {
  if (entry.node.IsSequence()) {
    for (const YamlEntry& item : entry.items()) warn_of_repeats(job, item);
  }
  if (!entry.node.IsMap()) return;
  std::map<std::string, int> lines;
  for (const YamlEntry& member : entry.members()) {
    if (const auto [first, is_new] = lines.emplace(member.spelling, member.line); !is_new) {
      job.warn(member,
               fmt::format("'{}' is also set at line {}. That earlier value is silently dropped.",
                           member.spelling, first->second));
    }
    warn_of_repeats(job, member);
  }
}

/// The file that stands for a checkpoint's folder, or for an export's.
fs::path settings_file_in(const fs::path& folder) {
  std::vector<std::string_view> names;
  // ModelOpt writes this file even if it quantized only the weights.
  if (const std::string file = folder / "hf_quant_config.json";
      fs::exists(file) && (!fs::exists(folder / "config.json") ||
                           read_kv_quantization(YamlEntry::parse(read_text(file), file))))
    names.emplace_back("hf_quant_config.json");
  for (const Engine* engine : engines())
    std::ranges::copy(engine->scale_files, std::back_inserter(names));
  names.emplace_back("config.json");
  for (const Engine* engine : engines()) names.push_back(engine->file_name);
  for (const std::string_view name : names) {
    if (fs::exists(folder / name)) return folder / name;
  }
  throw InputError(
      "{}: this folder has no KV settings: it has no config.json, recipe.yaml or other engine "
      "config",
      folder.string());
}

}  // namespace

Imported import_preset(SourceFile file, const ModelShape& shape) {
  const fs::path path = file.path;
  if (ending_of(path) == ".md") file.text = front_matter(file.text);
  static const Regex own_key(R"((?m)^kvlens *:)");
  if (own_key.find_all(file.text).empty() && ending_of(path) != ".json")
    refuse_unread_language(file);
  if (ending_of(path) != ".md" && is_launch_file(file)) {
    Imported result = import_launch_file(file, shape);
    result.preset.name = path.stem();
    return result;
  }
  const YamlEntry root = YamlEntry::parse(file.text, file.path);
  Imported result;
  if (root.has("kvlens")) {
    result.preset = parse_preset(file.text, file.path, builtin_presets(shape), &result.lines,
                                 FitFiles::beside_origin);
    result.source = {file.path, file.text, "kvlens"};
    return result;
  }

  const bool named_by_folder =
      path.filename() == "config.json" || path.filename() == "hf_quant_config.json";
  result.preset.name = named_by_folder
                           ? fs::absolute(path).lexically_normal().parent_path().filename()
                           : path.stem();
  ImportJob::Counts counts;
  const ImportJob job{root, shape, result, counts};
  const std::string_view format = import_any_format(job, file);
  if (format.empty()) {
    const bool seems_ours = root.has("base") || root.has("key") || root.has("value");
    if (seems_ours) root.fail("not a KV Lens preset: it has no 'kvlens: 1'");
    refuse_as_empty(file, root.line);
  }
  warn_of_repeats(job, root);
  if (find_engine(format) != nullptr && !result.names_plan) result.preset.target = format;
  result.source = {file.path, file.text, std::string(format)};
  return result;
}

Imported for_model(const Imported& preset, const ModelShape& shape) {
  if (preset.source) return import_preset(*preset.source, shape);
  const Preset* builtin = find_builtin(preset.preset.name, shape);
  return builtin != nullptr ? Imported{*builtin} : preset;
}

Imported load_preset(const std::string& name_or_path, const ModelShape& shape,
                     const std::string& server) {
  if (const Preset* builtin = find_builtin(name_or_path, shape)) return {*builtin};
  if (std::error_code ignored; fs::exists(name_or_path, ignored)) {
    const fs::path file =
        fs::is_directory(name_or_path) ? settings_file_in(name_or_path) : fs::path(name_or_path);
    return import_preset({file, read_text(file), {}, server}, shape);
  }
  if (std::optional<Preset> named = preset_named(name_or_path, shape)) return {std::move(*named)};
  std::vector<std::string> names;
  for (const Preset& preset : builtin_presets()) names.push_back(preset.name);
  throw InputError("{}: no such file, and no such built-in preset; the built-in presets are {}",
                   name_or_path, joined(names));
}

}  // namespace kvlens
