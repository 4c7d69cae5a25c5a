#pragma once

// The preset format of docs/formats.md.

#include <string>

#include "core/base/error.h"
#include "core/preset/preset.h"
#include "core/preset/source_file.h"

namespace kvlens {

class PresetError : public InputError {
 public:
  PresetError(const std::string& origin, int line, const std::string& problem)
      : InputError("{}:{}: {}", origin, line, problem), line(line), problem(problem) {}

  int line;  ///< from 1
  std::string problem;
};

/// `origin` names the text in errors, and its stem names a preset that has no name.
/// `bases` are the presets that the text may refer to by name.
Preset parse_preset(const std::string& yaml, const std::string& origin,
                    std::span<const Preset> bases, SourceLines* lines = nullptr);

/// Spells out everything, so that the file means the same whatever becomes of the built-ins.
std::string to_yaml(const Preset& preset);

}  // namespace kvlens
