#pragma once

#include "core/base/yaml_entry.h"
#include "core/plan/preset/preset_yaml.h"

namespace kvlens {

/// Checks the form alone. Whether the numbers serve a model is for `resolve` to say, layer by
/// layer. An entry that names no codec is for that of `codecs`.
std::vector<SharedCalibration> read_calibrations(const YamlEntry& list, const BySide<Codec>& codecs,
                                                 std::span<const Preset> bases, SourceLines& lines,
                                                 FitFiles files);
void write_calibrations(YAML::Emitter& out, std::span<const SharedCalibration> calibrations,
                        const std::string& fit_file);

}  // namespace kvlens
