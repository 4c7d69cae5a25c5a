#include "core/plan/preset/carry_over.h"

#include <algorithm>

#include "core/runtime/codec/staged_layout.h"

namespace kvlens {
namespace {

bool is_plain_static(const Codec& codec) {
  const Codec plain{.scale = codec.scale,
                    .per = codec.per,
                    .observer = codec.observer,
                    .percentile = codec.percentile,
                    .code = codec.code,
                    .bits = codec.bits};
  return codec.has_static_scale() && codec == plain;
}

/// The observed magnitude, in steps.
float reach_of(const Codec& codec) {
  const Part part = staged_layout(codec, {1}).parts[0];
  return (part.highest_level - part.lowest_level) / 2;
}

}  // namespace

std::vector<SharedCalibration> carried_over(const Plan& plan, const BySide<Codec>& codecs) {
  std::vector<SharedCalibration> all;
  for (const Side side : kSides) {
    const auto first = std::ranges::find_if(
        plan.layers, [&](const LayerPlan& layer) { return layer.calibrations[side] != nullptr; });
    if (first == plan.layers.end()) continue;
    const SharedCalibration& saved = first->calibrations[side];
    const Codec& to = codecs[side];
    if (saved->codec == to) all.push_back(saved);
    if (saved->codec == to || !is_plain_static(saved->codec) || !is_plain_static(to) ||
        to.per < saved->codec.per)
      continue;

    Calibration moved = *saved;
    moved.codec = to;
    moved.layers.clear();
    for (const LayerPlan& layer : plan.layers) {
      if (layer.calibrations[side].get() != saved.get()) continue;
      const std::vector<float>& from = saved->layers.at(layer.shape.index).scale;
      std::vector<float>& scales = moved.layers[layer.shape.index].scale;
      scales.resize(scale_count(to, layer.shape.kv_heads, layer.shape.dim[side]));
      for (size_t i = 0; i < scales.size(); ++i)
        scales[i] = from[i * from.size() / scales.size()] * (reach_of(saved->codec) / reach_of(to));
    }
    all.emplace_back(std::move(moved));
  }
  return all;
}

std::vector<SharedCalibration> with_shared_scales(std::span<const SharedCalibration> sides) {
  std::vector<SharedCalibration> shared;
  for (const SharedCalibration& side : sides) {
    Calibration larger = *side;
    for (const SharedCalibration& other : sides) {
      for (const auto& [index, fit] : other->layers)
        larger.layers[index].scale = std::max(larger.layers[index].scale, fit.scale);
    }
    shared.emplace_back(std::move(larger));
  }
  return shared;
}

}  // namespace kvlens
