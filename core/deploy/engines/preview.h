#pragma once

#include "core/deploy/engines/export.h"

namespace kvlens {

/// What an export would come to, before any file is named.
struct ExportPreview {
  std::vector<std::string> blockers;
  std::optional<Export> result;   ///< if there are none
  std::optional<Preset> nearest;  ///< if there are some, and the engine can serve any plan here
  std::optional<Plan> served;     ///< what the engine does with the plan, or else with the nearest
  bool needs_fork = false;  ///< whether the plan's setting exists only in a fork of the engine
};

ExportPreview preview_export(const Preset& preset, const ModelShape& shape, const Engine& engine,
                             const ExportOptions& options);

}  // namespace kvlens
