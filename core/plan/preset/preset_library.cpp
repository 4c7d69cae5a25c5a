#include "core/plan/preset/preset_library.h"

#include <algorithm>

#include "core/base/embedded.h"
#include "core/base/text.h"
#include "core/plan/preset/preset_yaml.h"

namespace kvlens {

std::span<const Preset> builtin_presets(const ModelShape& shape) {
  static const std::vector<Preset> presets = [] {
    std::vector<Preset> all;
    for (const EmbeddedFile& file : embedded_presets()) {
      all.push_back(parse_preset(std::string(file.bytes), std::string(file.name), all));
    }
    return all;
  }();
  static const std::vector<Preset> for_hybrids = [] {
    std::vector<Preset> all = presets;
    for (size_t i = 0; i < all.size(); ++i) {
      if (family_of_builtin(i) == "vllm") all[i].ignore.clear();
    }
    return all;
  }();
  return shape.is_hybrid ? for_hybrids : presets;
}

std::string family_of_builtin(size_t index) {
  const std::filesystem::path folder =
      std::filesystem::path(embedded_presets()[index].name).parent_path();
  return folder.has_parent_path() ? folder.filename() : "";
}

const Preset* find_builtin(std::string_view name, const ModelShape& shape) {
  const std::span<const Preset> presets = builtin_presets(shape);
  const auto found = std::ranges::find(presets, lower_case(name), &Preset::name);
  return found == presets.end() ? nullptr : &*found;
}

bool is_builtin(const Preset& preset) {
  ModelShape hybrid;
  hybrid.is_hybrid = true;
  return find_builtin(preset.name) != nullptr &&
         (preset == *find_builtin(preset.name) || preset == *find_builtin(preset.name, hybrid));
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
