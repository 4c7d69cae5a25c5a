#include "app/cli/job_results.h"

namespace kvlens::cli {

std::pair<Workbench::Shared, Measured> open_with_presets(const Options& options) {
  const std::vector<Imported> imported = options.presets();
  const Workbench::Shared workbench = options.open_model(ModelOutput::logits);
  const ModelShape& shape = workbench->shape();
  const Deployment deployment = options.deployment(imported, shape);
  return {workbench, {shape, deployment, options.usable(imported, shape, deployment)}};
}

}  // namespace kvlens::cli
