#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "core/preset/preset.h"

namespace kvlens {

/// The files of presets/, in the order in which they are offered.
std::span<const Preset> builtin_presets();
/// The folder that a built-in's file lies in, below presets/; may be empty.
std::string family_of_builtin(size_t index);
const Preset* find_builtin(std::string_view name);

/// The preset as it should be saved at `path`. A built-in's name promises what an engine does, so
/// an edited one takes the file's name instead.
Preset named_for_file(Preset preset, const std::filesystem::path& path);

}  // namespace kvlens
