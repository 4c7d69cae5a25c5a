#include "core/deploy/import/import.h"

#include <algorithm>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/deploy/engines/fastdeploy.h"
#include "core/deploy/import/importers.h"
#include "core/plan/preset/preset_library.h"
#include "core/plan/preset/preset_yaml.h"
#include "core/runtime/codec/codec_table.h"

namespace kvlens {
namespace {

namespace fs = std::filesystem;

struct Format {
  std::string_view name;
  bool (*import)(const Import&);
};

/// A recipe is looked for at any depth, so it comes last.
constexpr auto kFormats = std::to_array<Format>({{"fastdeploy", import_fastdeploy},
                                                 {"checkpoint", import_checkpoint},
                                                 {"vllm", import_vllm},
                                                 {"kvtuner", import_kvtuner},
                                                 {"transformers", import_transformers},
                                                 {"tensorrt-llm", import_tensorrt_llm},
                                                 {"llm-compressor", import_recipe}});

/// A recipe card is Markdown after its settings.
std::string front_matter(const std::string& text) {
  static const Regex fenced(R"((?s)\A\s*(?:---|\+\+\+)\K.*?(?=\n(?:---|\+\+\+)))");
  const std::vector<std::string_view> found = fenced.find_all(text);
  return found.empty() ? text : std::string(found[0]);
}

/// Other tools keep the last of two equal keys, and say nothing.
void warn_of_repeats(const Import& import, const YamlEntry& entry) {
  if (entry.node.IsSequence()) {
    for (const YamlEntry& item : entry.items()) warn_of_repeats(import, item);
  }
  if (!entry.node.IsMap()) return;
  std::map<std::string, int> lines;
  for (const YamlEntry& member : entry.members()) {
    if (const auto [first, is_new] = lines.emplace(member.spelling, member.line); !is_new) {
      import.warn(member, fmt::format("'{}' also stands at line {}, which is dropped in silence.",
                                      member.spelling, first->second));
    }
    warn_of_repeats(import, member);
  }
}

/// The file that stands for a checkpoint's folder, or for an export's.
fs::path settings_file_in(const fs::path& folder) {
  for (const std::string& name :
       {std::string("hf_quant_config.json"), std::string(kFastDeployScaleFile),
        fastdeploy_rank_file(0), std::string("config.json")}) {
    if (fs::exists(folder / name)) return folder / name;
  }
  for (const Engine* engine : engines()) {
    if (fs::exists(folder / engine->file_name)) return folder / engine->file_name;
  }
  throw InputError("{}: this folder has no KV settings: no config.json, recipe.yaml or the like",
                   folder.string());
}

}  // namespace

std::string Finding::located() const {
  return file.empty() ? text
         : line > 0   ? fmt::format("{}:{}: {}", file, line, text)
                      : fmt::format("{}: {}", file, text);
}

Imported import_preset(SourceFile file, const ModelShape& shape) {
  const fs::path path = file.path;
  if (ending_of(path) == ".md") file.text = front_matter(file.text);
  const YamlEntry root = YamlEntry::parse(file.text, file.path);
  Imported result;
  if (root.has("kvlens")) {
    result.preset = parse_preset(file.text, file.path, builtin_presets(shape), &result.lines);
    result.source = {file.path, file.text, "kvlens"};
    return result;
  }

  const bool named_by_folder =
      path.filename() == "config.json" || path.filename() == "hf_quant_config.json";
  result.preset.name = named_by_folder
                           ? fs::absolute(path).lexically_normal().parent_path().filename()
                           : path.stem();
  Import::Counts counts;
  const Import import{root, shape, result, counts};
  const auto* format =
      std::ranges::find_if(kFormats, [&](const Format& tried) { return tried.import(import); });
  if (format == kFormats.end()) {
    const bool seems_ours = root.has("base") || root.has("key") || root.has("value");
    if (seems_ours) root.fail("not a KV Lens preset: it has no 'kvlens: 1'");
    root.fail(
        fmt::format("this file has no KV settings{}", file.text.find("\u00A0") == std::string::npos
                                                          ? ""
                                                          : "; its no-break spaces may hide them"));
  }
  warn_of_repeats(import, root);
  result.source = {file.path, file.text, std::string(format->name)};
  return result;
}

Imported for_model(const Imported& preset, const ModelShape& shape) {
  if (preset.source) return import_preset(*preset.source, shape);
  const Preset* builtin = find_builtin(preset.preset.name, shape);
  return builtin != nullptr ? Imported{*builtin} : preset;
}

Imported load_preset(const std::string& name_or_path, const ModelShape& shape) {
  if (const Preset* builtin = find_builtin(name_or_path, shape)) return {*builtin};
  if (std::error_code ignored; fs::exists(name_or_path, ignored)) {
    const fs::path file =
        fs::is_directory(name_or_path) ? settings_file_in(name_or_path) : fs::path(name_or_path);
    return import_preset({file, read_text(file)}, shape);
  }
  if (const std::optional<Codec> codec = find_codec(lower_case(name_or_path))) {
    Imported named;
    named.preset.name = lower_case(name_or_path);
    named.preset.codecs = {*codec, *codec};
    return named;
  }
  std::vector<std::string> names;
  for (const Preset& preset : builtin_presets()) names.push_back(preset.name);
  throw InputError("{}: no such file, and no such built-in preset; those are {}", name_or_path,
                   joined(names));
}

}  // namespace kvlens
