#include "core/deploy/engines/preview.h"

#include "core/deploy/engines/common/imported.h"
#include "core/deploy/engines/served.h"

namespace kvlens {

ExportPreview preview_export(const Preset& preset, const ModelShape& shape, const Engine& engine,
                             const ExportOptions& options, const std::filesystem::path& output) {
  Deployment deployment = options.deployment;
  deployment.target = {&engine};
  Plan plan = resolve_served(preset, shape, deployment);
  ExportPreview preview{export_blockers(plan, engine, options), {}, {}, {}};
  const EngineSetting setting = check_compatibility(plan, engine, options).setting;
  preview.needs_fork = setting.needs_fork;
  if (preview.blockers.empty()) {
    try {
      preview.result = output.empty() ? prepare_export(plan, engine, options)
                                      : draft_export(plan, engine, options, output);
    } catch (const InputError& error) {  // the existing file cannot be edited
      if (const auto* several = dynamic_cast<const SeveralServers*>(&error))
        preview.servers = several->names;
      preview.blockers.emplace_back(error.what());
      return preview;
    }
    for (LayerPlan& layer : plan.layers) {
      if (setting.becomes && layer.has_codec()) layer.codecs = {*setting.becomes, *setting.becomes};
    }
    preview.served = plan;
  } else if (plan.missing_layers == 0) {
    preview.nearest = nearest_preset(preset, shape, engine, options);
    if (preview.nearest) preview.served = resolve_served(*preview.nearest, shape, deployment);
    // Other codecs do not mend a calibration for another model.
    if (preview.served && !export_blockers(*preview.served, engine, options).empty())
      std::tie(preview.nearest, preview.served) = std::pair(std::nullopt, std::nullopt);
  }
  return preview;
}

}  // namespace kvlens
