#pragma once

// The preset format of docs/formats.md.

#include <string>

#include "core/base/error.h"
#include "core/base/output.h"
#include "core/plan/preset/preset.h"
#include "core/plan/preset/source_file.h"

namespace kvlens {

/// `origin` names the text in errors, and its stem names a preset that has no name.
/// `bases` are the presets that the text may refer to by name.
Preset parse_preset(const std::string& yaml, const std::string& origin,
                    std::span<const Preset> bases, SourceLines* lines = nullptr);

FileKind preset_kind();

/// Spells out everything, so that the file means the same whatever becomes of the built-ins.
std::string to_yaml(const Preset& preset);

}  // namespace kvlens
