#pragma once

#include "core/base/yaml_entry.h"
#include "core/plan/fit/model_identity.h"

namespace kvlens {

/// A name alone, or a map that also has the weights' id and the shape.
ModelIdentity read_model_identity(const YamlEntry& entry);
void write_model_identity(YAML::Emitter& out, const ModelIdentity& model);

}  // namespace kvlens
