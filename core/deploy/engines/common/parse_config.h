#pragma once

#include "core/base/yaml_entry.h"
#include "core/plan/preset/source_file.h"

namespace kvlens {

/// Another tool's YAML or JSON file. `file` must outlive the entries.
YamlEntry parse_config(const SourceFile& file);

}  // namespace kvlens
