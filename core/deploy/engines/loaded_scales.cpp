#include "core/deploy/engines/loaded_scales.h"

#include "core/deploy/engines/common/static_scales.h"

namespace kvlens {

Preset with_loaded_scales(Preset preset, const ModelShape& shape, const Engine& engine) {
  if (engine.loads_plans()) return preset;
  const std::vector<EngineSetting> settings = engine.settings(resolve(preset, shape), {});
  return with_scales_of(settings, std::move(preset), shape);
}

}  // namespace kvlens
