#include "core/preset/preset_library.h"

#include <algorithm>

#include "core/base/embedded.h"
#include "core/base/text.h"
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
