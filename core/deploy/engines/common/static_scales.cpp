#include "core/deploy/engines/common/static_scales.h"

#include <fmt/core.h>

#include <algorithm>

namespace kvlens {
namespace static_scales {
namespace {

Codec scaled(Codec codec, Per per) {
  if (codec.scale == ScaleRule::nvfp4_unit) codec.scale = ScaleRule::nvfp4;
  if (codec.scale == ScaleRule::none && codec.is_lossy()) {
    codec.scale = ScaleRule::calibrated;
    codec.per = per;
  }
  return codec;
}

BySide<Codec> scaled(const BySide<Codec>& codecs, Per per) {
  return {scaled(codecs.key, per), scaled(codecs.value, per)};
}

/// What the engine makes of codecs that leave their scales to it; nothing for other codecs.
std::optional<BySide<Codec>> served(std::span<const EngineSetting> settings,
                                    const BySide<Codec>& codecs) {
  for (const EngineSetting& setting : settings) {
    if (setting.loads_scales && setting.codecs == scaled(codecs, setting.codecs.key.per))
      return setting.codecs;
  }
  // The engines' own name for NVFP4 with a global scale of 1 is that of our calibrated codec.
  for (const EngineSetting& setting : settings) {
    if (setting.codecs.key.scale == ScaleRule::nvfp4_unit &&
        codecs == scaled(setting.codecs, Per::tensor))
      return setting.codecs;
  }
  return std::nullopt;
}

/// A missing value scale is the keys', and a missing key scale is 1. MLA has only the keys'.
std::vector<float> loaded_scale(const CheckpointTraits& checkpoint, const LayerShape& layer,
                                Side side, const Codec& codec) {
  const auto found = checkpoint.scales.find(layer.index);
  const BySide<std::vector<float>> own =
      found != checkpoint.scales.end() ? found->second.cache : BySide<std::vector<float>>();
  std::vector<float> scales = layer.mla || own[side].empty() ? own.key : own[side];
  if (scales.empty()) scales.assign(scale_count(codec, layer.kv_heads, layer.dim[side]), 1);
  return scales;
}

void add_calibration(Preset& preset, const ModelShape& shape, Side side, const Codec& codec) {
  if (!codec.observes_range() || find_calibration(preset.calibrations, side, codec)) return;
  Calibration loaded{.side = side, .codec = codec, .model = shape, .source = "the checkpoint"};
  for (const LayerShape& layer : shape.layers)
    loaded.layers[layer.index].scale = loaded_scale(shape.checkpoint, layer, side, codec);
  preset.calibrations.emplace_back(std::move(loaded));
}

}  // namespace
}  // namespace static_scales

bool has_kv_scales(const Plan& plan) {
  if (plan.checkpoint.scales.empty()) return plan.kv_scheme != KvScheme::none;
  return std::ranges::any_of(plan.checkpoint.scales,
                             [](const auto& layer) { return !layer.second.cache.key.empty(); });
}

EngineSetting with_static_scales(EngineSetting unit, bool is_loaded, Per per) {
  unit.codecs = static_scales::scaled(unit.codecs, per);
  if (unit.sliding_codecs) unit.sliding_codecs = static_scales::scaled(*unit.sliding_codecs, per);
  unit.loads_scales = is_loaded;
  return unit;
}

Preset with_scales_of(std::span<const EngineSetting> settings, Preset preset,
                      const ModelShape& shape) {
  const Plan written = resolve(preset, shape);
  std::map<BySide<Codec>, BySide<Codec>> changes;
  for (const LayerPlan& layer : written.layers) {
    if (calibration_for(preset, layer.shape.index, Side::key, layer.codecs.key) ||
        calibration_for(preset, layer.shape.index, Side::value, layer.codecs.value))
      return preset;
    if (const auto codecs = static_scales::served(settings, layer.codecs))
      changes[layer.codecs] = *codecs;
  }
  if (changes.empty()) return preset;

  preset.calibrations.clear();
  for (const auto& [from, to] : changes) {
    const std::vector<LayerIndex> layers = layers_where(
        written, [&, codecs = from](const LayerPlan& layer) { return layer.codecs == codecs; });
    if (preset.overrides.empty())
      preset.codecs = to;
    else if (from != to)
      preset.overrides.push_back({layer_list_of(layers), {to.key, to.value}});
    for (const Side side : kSides) {
      if (!shape.checkpoint.scales.empty())
        static_scales::add_calibration(preset, shape, side, to[side]);
    }
  }
  return preset;
}

std::string why_scales_are_unreadable(const LayerPlan& layer) {
  const bool calibrated_here = std::ranges::any_of(kSides, [&](Side side) {
    return layer.calibrations[side] && layer.calibrations[side]->origin == FitOrigin::calibrated;
  });
  if (calibrated_here) {
    return "the scales were calibrated in KV Lens, but the engine reads scales only from a "
           "checkpoint; export to llm-compressor to make one";
  }
  const Fit* latent = saved_fit(layer, Side::key);
  const Fit* rope_key = saved_fit(layer, Side::value);
  return layer.shape.mla && latent != nullptr && rope_key != nullptr && *latent != *rope_key
             ? "the engine uses one scale for MLA's latent and its RoPE key, but this plan has two"
             : "";
}

std::string why_scales_differ(const Plan& plan, const LayerPlan& layer, bool engine_loads_scales,
                              std::string_view engine_title) {
  const bool is_static = layer.codecs.key.observes_range() || layer.codecs.value.observes_range();
  if (!is_static) {
    return engine_loads_scales
               ? fmt::format("this plan has a scale of 1, but {} would use the checkpoint's scales",
                             engine_title)
               : "";
  }
  if (!engine_loads_scales) {
    return has_kv_scales(plan)
               ? fmt::format("{} does not load this checkpoint's KV scales, so it would use 1",
                             engine_title)
               : fmt::format("this checkpoint has no KV scales, so {} would use 1", engine_title);
  }
  if (std::string why = why_scales_are_unreadable(layer);
      !why.empty() || plan.checkpoint.scales.empty())
    return why;
  const bool is_foreign = std::ranges::any_of(kSides, [&](Side side) {
    const Fit* fit = saved_fit(layer, side);
    return fit != nullptr && fit->scale != static_scales::loaded_scale(plan.checkpoint, layer.shape,
                                                                       side, layer.codecs[side]);
  });
  return is_foreign
             ? fmt::format("the scales are not this checkpoint's, which {} would use", engine_title)
             : "";
}

}  // namespace kvlens
