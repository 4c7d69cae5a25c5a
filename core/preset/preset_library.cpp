#include "core/preset/preset_library.h"

#include <algorithm>

#include "core/base/embedded.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/codec/codec_table.h"
#include "core/preset/preset_yaml.h"

namespace kvlens {

std::span<const Preset> builtin_presets() {
  static const std::vector<Preset> presets = [] {
    std::vector<Preset> all;
    for (const EmbeddedFile& file : embedded_presets()) {
      all.push_back(parse_preset(std::string(file.bytes), std::string(file.name), all));
    }
    return all;
  }();
  return presets;
}

std::string family_of_builtin(size_t index) {
  const std::filesystem::path folder =
      std::filesystem::path(embedded_presets()[index].name).parent_path();
  return folder.has_parent_path() ? folder.filename() : "";
}

const Preset* find_builtin(std::string_view name) {
  const auto found = std::ranges::find(builtin_presets(), lower_case(name), &Preset::name);
  return found == builtin_presets().end() ? nullptr : &*found;
}

Preset load_preset(const std::string& name_or_file) {
  return load_preset_with_text(name_or_file).first;
}

std::pair<Preset, std::string> load_preset_with_text(const std::string& name_or_file) {
  if (const Preset* builtin = find_builtin(name_or_file)) return {*builtin, to_yaml(*builtin)};
  if (std::error_code ignored; !std::filesystem::exists(name_or_file, ignored)) {
    if (const std::optional<Codec> codec = find_codec(lower_case(name_or_file))) {
      Preset preset;
      preset.name = lower_case(name_or_file);
      preset.codecs = {*codec, *codec};
      return {preset, to_yaml(preset)};
    }
    std::vector<std::string> names;
    for (const Preset& preset : builtin_presets()) names.push_back(preset.name);
    throw InputError("{}: no such file, and no such built-in preset; those are {}", name_or_file,
                     joined(names));
  }
  const std::string yaml = read_text(name_or_file);
  return {parse_preset(yaml, name_or_file, builtin_presets()), yaml};
}

Preset named_for_file(Preset preset, const std::filesystem::path& path) {
  const Preset* builtin = find_builtin(preset.name);
  if (builtin == nullptr || *builtin == preset) return preset;
  preset.name = path.stem();
  if (preset.name.empty() || find_builtin(preset.name) != nullptr) {
    preset.name = builtin->name + "-edited";
  }
  if (preset.description == builtin->description) preset.description.clear();
  return preset;
}

}  // namespace kvlens
