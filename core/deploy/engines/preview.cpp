#include "core/deploy/engines/preview.h"

#include "core/base/error.h"

namespace kvlens {

ExportPreview preview_export(const Preset& preset, const ModelShape& shape, const Engine& engine,
                             const ExportOptions& options) {
  Plan plan = resolve(preset, shape);
  ExportPreview preview{export_obstacles(plan, engine, options), {}, {}, {}};
  const Offer offer = verdict_on(plan, engine, options).offer;
  preview.is_for_fork = offer.needs_fork;
  if (preview.obstacles.empty()) {
    try {
      preview.result = prepare_export(plan, engine, options);
    } catch (const InputError& error) {  // the source's other settings cannot be kept
      preview.obstacles.emplace_back(error.what());
      return preview;
    }
    for (LayerPlan& layer : plan.layers) {
      if (offer.becomes && layer.has_codec()) layer.codecs = {*offer.becomes, *offer.becomes};
    }
    preview.served = plan;
  } else if (plan.missing_layers == 0) {
    preview.nearest = nearest_preset(preset, shape, engine, options);
    if (preview.nearest) preview.served = resolve(*preview.nearest, shape);
  }
  return preview;
}

}  // namespace kvlens
