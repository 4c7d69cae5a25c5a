#pragma once

// KV Lens's Python package, as a plugin of vLLM. docs/serving.md describes it.

#include "core/deploy/engines/common/engine.h"

namespace kvlens {

extern const Engine kPlugin;

namespace plugin {

extern const MemoryModel kMemory;
extern const SpeedModel kSpeed;

/// Why it cannot serve this layer in this deployment, as a clause; empty if it can.
std::string why_not_served(const Plan& plan, const LayerPlan& layer, const Deployment& deployment);
/// The part of that which vLLM's other flags decide.
std::string why_flags_refused(const EngineFlags& flags);
/// Whether it can serve the layer in some deployment.
bool can_serve(const Plan& plan, const LayerPlan& layer);

/// The layers that need a fit, and have none. The plugin cannot calibrate.
std::vector<LayerIndex> layers_lacking_fits(const Plan& plan);
/// The preset that it loads, and any file of fits, to go beside the job's config.
std::vector<ExportFile> plan_files(const ExportJob& job);

/// Installs the package from the source that goes with this program.
std::string install_command();

}  // namespace plugin
}  // namespace kvlens
