#pragma once

// The preset format of docs/formats.md.

#include <string>

#include "core/base/error.h"
#include "core/base/output.h"
#include "core/plan/preset/preset.h"
#include "core/plan/preset/source_file.h"

namespace kvlens {

/// Whether a text may name files of fits. Only one that was read from `origin` may.
enum class FitFiles { refused, beside_origin };

/// `origin` names the text in errors, and its stem names a preset that has no name.
/// `bases` are the presets that the text may refer to by name.
Preset parse_preset(const std::string& yaml, const std::string& origin,
                    std::span<const Preset> bases, SourceLines* lines = nullptr,
                    FitFiles files = FitFiles::refused);

FileKind preset_kind();

/// Spells out everything, so that the file means the same whatever becomes of the built-ins.
/// With a `fit_file`, the fits are left out, and said to be in the file of that name.
std::string to_yaml(const Preset& preset, const std::string& fit_file = {});

}  // namespace kvlens
