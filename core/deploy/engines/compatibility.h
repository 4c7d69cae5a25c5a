#pragma once

#include "core/deploy/engines/registry.h"

namespace kvlens {

/// How a plan compares with what an engine would do.
struct Compatibility {
  EngineSetting setting;      ///< the one that is nearest to most layers
  bool uses_setting = false;  ///< whether any layer has exactly its codecs
  std::vector<std::string> differences;

  bool can_serve() const { return differences.empty(); }
};

Compatibility check_compatibility(const Plan& plan, const Engine& engine,
                                  const ExportOptions& options = {});

/// The preset nearest to this one that the engine serves exactly, with any static scales carried
/// over. Nothing if it serves none on this model.
std::optional<Preset> nearest_preset(const Preset& preset, const ModelShape& shape,
                                     const Engine& engine, const ExportOptions& options = {});

/// "keys q8_0 with values q4_0 in layers 2-31; no quantization in layers 0, 1"
std::string summary_of(const Plan& plan);

}  // namespace kvlens
