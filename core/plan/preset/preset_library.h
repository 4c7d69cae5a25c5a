#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "core/plan/preset/preset.h"

namespace kvlens {

/// The files of presets/, in the order in which they are offered. On a hybrid model those
/// that follow vLLM ignore no layers, as it then skips none.
std::span<const Preset> builtin_presets(const ModelShape& shape = {});
/// The folder that a built-in's file lies in, below presets/; may be empty.
std::string family_of_builtin(size_t index);
const Preset* find_builtin(std::string_view name, const ModelShape& shape = {});
/// Whether it is a built-in as some model has it.
bool is_builtin(const Preset& preset);

/// The preset as it should be saved at `path`. A built-in's name promises what an engine does, so
/// an edited one takes the file's name instead.
Preset named_for_file(Preset preset, const std::filesystem::path& path);

}  // namespace kvlens
