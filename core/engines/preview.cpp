#include "core/engines/preview.h"

#include "core/base/error.h"

namespace kvlens {

ExportPreview preview_export(const Preset& preset, const ModelShape& shape, const Engine& engine,
                             ExportOptions options) {
  options.previews = true;
  Plan plan = resolve(preset, shape);
  ExportPreview preview{export_obstacles(plan, engine, options), {}, {}, {}};
  if (preview.obstacles.empty()) {
    try {
      preview.result = prepare_export(plan, engine, options, engine.file_name);
    } catch (const InputError& error) {  // the source's other settings cannot be kept
      preview.obstacles.emplace_back(error.what());
      return preview;
    }
    const std::optional<Codec> becomes = verdict_on(plan, engine, options).offer.becomes;
    for (LayerPlan& layer : plan.layers) {
      if (becomes && layer.has_codec()) layer.codecs = {*becomes, *becomes};
    }
    preview.served = plan;
  } else if (std::ssize(plan.layers) == plan.layer_count) {
    preview.nearest = nearest_preset(preset, shape, engine, options);
    if (preview.nearest) preview.served = resolve(*preview.nearest, shape);
  }
  return preview;
}

}  // namespace kvlens
