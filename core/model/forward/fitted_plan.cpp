#include "core/model/forward/fitted_plan.h"

#include <algorithm>

#include "core/base/error.h"

namespace kvlens {

LayerIndex first_lossy_layer(const FittedPlan& plan, const ModelShape& shape) {
  for (const CacheSlot slot : shape.layers.indices()) {
    if (!plan[slot].is_exact()) return shape.index_of(slot);
  }
  return LayerIndex{shape.layer_count};
}

FittedLayer fitted_layer(const LayerPlan& layer, Keep keep, const ModelFiles& model) {
  if (layer.ignored) return {};
  FittedLayer fitted{.arithmetic = layer.arithmetic};
  for (const Side side : kSides) {
    const Codec& codec = layer.codecs[side];
    if (!codec.is_lossy()) continue;
    Site site{layer.shape.dim[side], layer.shape.kv_heads, side, model.dtype};
    if (side == layer.shape.rotated_side()) site.rope = model.config.rope_of(layer.shape).usual;
    const SharedCalibration& saved = layer.calibrations[side];
    try {
      fitted.codecs[side].emplace(codec, site, saved ? saved->layers.at(layer.shape.index) : Fit());
    } catch (const InputError& error) {
      throw InputError("layer {}, {}s: {}", layer.shape.index, name_of(side), error.what());
    }
    fitted.keep[side] = keep_of(codec, keep);
  }
  return fitted;
}

FittedPlan fitted_plan(const Plan& plan, const ModelFiles& model) {
  plan.check_fits();
  FittedPlan fitted;
  for (const LayerPlan& layer : plan.layers)
    fitted.push_back(fitted_layer(layer, plan.keep, model));
  return fitted;
}

int64_t tokens_read_quantized(Keep keep, const AttentionSpec& spec, TokenRange positions) {
  int64_t count = 0;
  for (int64_t position = positions.begin; position < positions.end; ++position) {
    const int64_t first =
        std::max({keep.first, keep.quantized(position).end, spec.visible(position).begin});
    count += TokenRange{first, keep.quantized(position + 1).end}.size();
  }
  return count;
}

}  // namespace kvlens
