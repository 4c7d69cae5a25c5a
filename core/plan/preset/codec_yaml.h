#pragma once

#include "core/base/yaml_entry.h"
#include "core/plan/preset/preset_yaml.h"

namespace kvlens {

/// A map of fields, a codec's name, or the name of one of `bases` for its codec of this side.
Codec read_codec(const YamlEntry& entry, Side side, std::span<const Preset> bases);
void write_codec(YAML::Emitter& out, const Codec& codec);

Arithmetic read_arithmetic(const YamlEntry& entry);
void write_arithmetic(YAML::Emitter& out, const Arithmetic& arithmetic);

}  // namespace kvlens
