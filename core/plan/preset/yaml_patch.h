#pragma once

#include <string>

#include "core/plan/preset/preset_library.h"

namespace kvlens {

/// `yaml`, which reads as `before`, changed to read as `after`. Only the top-level keys that differ
/// are rewritten, so comments and spellings stay. Text that cannot be patched so, such as one flow
/// map, is written anew.
std::string patched_yaml(const std::string& yaml, const Preset& before, const Preset& after,
                         std::span<const Preset> bases = builtin_presets());

/// Where the long calibration that ends a preset's text starts, if the rest means the same without
/// it and it means the same after any edit of the rest. Else the text's size.
size_t start_of_long_calibration(const std::string& yaml, const Preset& preset);

/// The comment that ends a line of YAML, as a line of its own; empty if there is none.
std::string comment_in(const std::string& line);

/// `yaml` with a top-level key as `other` has it, which is a text of the same preset. That text
/// itself if no line of `yaml` starts with the key.
std::string with_section(const std::string& yaml, const std::string& other, const std::string& key);

}  // namespace kvlens
