#include "core/deploy/engines/compatibility.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "core/base/text.h"
#include "core/deploy/engines/common/any_gpu.h"
#include "core/deploy/engines/common/static_scales.h"
#include "core/deploy/engines/loaded_scales.h"
#include "core/plan/preset/carry_over.h"
#include "core/plan/preset/preset_edits.h"
#include "core/runtime/codec/codec_table.h"
#include "core/runtime/codec/staged_layout.h"

namespace kvlens {
namespace {

/// 0 for equal codecs, and else at least 1. Size counts most, then the kind of code and scale.
double distance(const Codec& a, const Codec& b, int dim) {
  if (a == b) return 0;
  const auto unless = [](bool same, double cost) { return same ? 0 : cost; };
  return 1 +
         std::abs(std::log2(block_size(a, dim).bytes_per_token() /
                            block_size(b, dim).bytes_per_token())) +
         unless(a.code == b.code, 0.1) + unless(a.needs_fit() == b.needs_fit(), 0.1) +
         unless(a.scale == b.scale, 0.02) + unless(a.per == b.per, 0.01) +
         unless(a.token_group == b.token_group, 0.05) +
         unless(rotation_of(a) == rotation_of(b) || rotation_of(b) != Rotation::none, 0.05);
}

double distance(const LayerPlan& layer, const EngineSetting& setting) {
  const BySide<Codec>& codecs = setting.codecs_for(layer.shape);
  return distance(layer.codecs.key, codecs.key, layer.shape.dim.key) +
         distance(layer.codecs.value, codecs.value, layer.shape.dim.value);
}

/// An engine's settings, ranked for one plan.
class RankedSettings {
 public:
  RankedSettings(const Plan& plan, const Engine& engine, const ExportOptions& options)
      : settings_(engine.settings(plan, options)) {
    const bool quantizes_any = std::ranges::any_of(plan.layers, &LayerPlan::is_coded);
    std::vector<double> distances(settings_.size());
    std::map<int, double> by_family;  // as each member stands for all
    for (size_t i = 0; i < settings_.size(); ++i) {
      const auto [known, is_new] = by_family.try_emplace(settings_[i].family);
      if (is_new || settings_[i].family == 0)
        known->second = distance_of(plan, settings_[i], quantizes_any);
      distances[i] = known->second;
      // To quantize nothing is never near a plan that does.
      if (quantizes_any && settings_[i].codecs == BySide<Codec>()) distances[i] = INFINITY;
      ranked_.push_back(&settings_[i]);
    }
    std::ranges::stable_sort(ranked_, {}, [&](const EngineSetting* setting) {
      return distances[setting - settings_.data()];
    });
  }

  std::span<const EngineSetting* const> ranked() const { return ranked_; }

  /// `setting` itself, or the member of its family that is nearest to the layer.
  const EngineSetting& for_layer(const EngineSetting& setting, const LayerPlan& layer) const {
    const EngineSetting* best = &setting;
    for (const EngineSetting& other : settings_) {
      if (setting.family != 0 && other.family == setting.family &&
          distance(layer, other) < distance(layer, *best))
        best = &other;
    }
    return *best;
  }

 private:
  double distance_of(const Plan& plan, const EngineSetting& setting, bool quantizes_any) const {
    double sum = 0;
    for (const LayerPlan& layer : plan.layers) {
      const LayerPlan wanted{layer.shape, layer.codecs_in_use()};
      if (layer.is_coded() || !quantizes_any) sum += distance(wanted, for_layer(setting, wanted));
    }
    return sum;
  }

  std::vector<EngineSetting> settings_;
  std::vector<const EngineSetting*> ranked_;
};

std::string pair_of(const BySide<Codec>& codecs) {
  return fmt::format("keys {} with values {}", label_of(codecs.key), label_of(codecs.value));
}

std::string layer_difference(const Plan& plan, const LayerPlan& layer, const EngineSetting& setting,
                             bool setting_in_use, const Engine& engine,
                             const ExportOptions& options) {
  if (layer.rounds_operands())
    return fmt::format(
        "{} has no setting for the precision of attention's queries and probabilities",
        engine.title);
  if (layer.is_coded() && layer.has_head_overrides())
    return fmt::format("{} has no setting for single heads", engine.title);
  if (!layer.is_coded() && !setting.can_skip_layers) {
    return setting.codecs == BySide<Codec>()
               ? ""
               : fmt::format("unquantized here, but {} cannot skip a layer{}", engine.title,
                             setting_in_use ? " with " + setting.name : "");
  }
  if (!layer.is_coded() || layer.codecs == setting.codecs_for(layer.shape))
    return engine.why_unsupported(plan, layer, setting, options);
  if (layer.codecs == with_static_scales(setting, false).codecs_for(layer.shape))
    return why_scales_differ(plan, layer, false, engine.title);
  return setting_in_use && setting.family == 0
             ? fmt::format("{} is not {}, and {} takes one dtype for all layers",
                           pair_of(layer.codecs), setting.name, engine.title)
             : fmt::format("{} is not among the settings that {} supports for this model",
                           pair_of(layer.codecs), engine.title);
}

/// The preset with a setting's codecs, and without the settings that no engine has. All else stays.
Preset with_setting(Preset preset, const Plan& plan, const ModelShape& shape,
                    const RankedSettings& settings, const EngineSetting& setting) {
  preset.keep = {};
  preset.arithmetic = {};
  preset.overrides.clear();
  preset.codecs = setting.codecs;
  preset.calibrations.clear();
  if (!setting.loads_scales) preset.calibrations = carried_over(plan, setting.codecs);
  if (setting.shares_scales) preset.calibrations = with_shared_scales(preset.calibrations);
  if (!setting.can_skip_layers) preset.ignore.clear();
  std::map<BySide<Codec>, std::vector<LayerIndex>> mixed;
  for (const LayerPlan& layer : plan.layers) {
    const LayerPlan wanted{layer.shape, layer.codecs_in_use()};
    mixed[settings.for_layer(setting, wanted).codecs_for(layer.shape)].push_back(layer.shape.index);
  }
  for (const auto& [codecs, layers] : mixed) {
    if (codecs != setting.codecs)
      preset.overrides.push_back({layer_list_of(layers), {codecs.key, codecs.value}});
  }
  return setting.can_skip_layers
             ? with_ignored(preset, shape, layers_where(plan, std::not_fn(&LayerPlan::is_coded)),
                            true)
             : preset;
}

/// For a GPU that is not known, which ones would do; nothing if all would.
std::optional<std::string> gpu_note(const Plan& plan, const Engine& engine, ExportOptions options) {
  std::vector<std::string> capable;
  for (const int capability : kComputeCapabilities) {
    options.deployment.gpu.compute_capability = capability;
    if (check_compatibility(plan, engine, options).can_serve())
      capable.push_back(fmt::format("{}.{}", capability / 10, capability % 10));
  }
  if (capable.size() == kComputeCapabilities.size()) return std::nullopt;
  return fmt::format(
      "The GPU is not known. {} starts with this plan only on these compute capabilities: {}.",
      engine.title, joined(capable));
}

/// "layers 0, 1: ..." for each thing that `why` says of some layers.
std::vector<std::string> by_layers(const Plan& plan,
                                   const std::function<std::string(const LayerPlan&)>& why) {
  std::map<std::string, std::vector<LayerIndex>> layers_by_cause;
  for (const LayerPlan& layer : plan.layers) {
    if (const std::string cause = why(layer); !cause.empty())
      layers_by_cause[cause].push_back(layer.shape.index);
  }
  std::vector<std::string> lines;
  lines.reserve(layers_by_cause.size());
  for (const auto& [cause, layers] : layers_by_cause)
    lines.push_back(fmt::format("{}: {}", layer_list(layers), cause));
  return lines;
}

/// For an engine that loads plans, whose one setting is the plan itself.
Compatibility compare_as_plan(const Plan& plan, const Engine& engine,
                              const ExportOptions& options) {
  const EngineSetting any{std::string(engine.name), {}, true};
  return {any, true, by_layers(plan, [&](const LayerPlan& layer) {
            return engine.why_unsupported(plan, layer, any, options);
          })};
}

/// Only the layers that such an engine refuses change, each to the nearest codecs that it serves.
Preset with_served_codecs(Preset preset, const ModelShape& shape, const Engine& engine,
                          const ExportOptions& options) {
  preset = with_arithmetic(std::move(preset), {});
  const Plan plan = resolve(preset, shape);
  const std::vector<EngineSetting> settings = engine.settings(plan, options);
  const auto is_served = [&](const LayerPlan& layer) {
    return engine.why_unsupported(plan, layer, {}, options).empty();
  };
  std::map<BySide<Codec>, std::vector<LayerIndex>> replacements;
  for (const LayerPlan& layer : plan.layers) {
    if (is_served(layer)) continue;
    BySide<Codec> best;
    double least = INFINITY;
    for (const EngineSetting& setting : settings) {
      const double own = distance(layer, setting);
      if (own < least && setting.codecs.key.is_lossy() && is_served({layer.shape, setting.codecs}))
        std::tie(best, least) = std::pair(setting.codecs, own);
    }
    replacements[best].push_back(layer.shape.index);
  }
  for (const auto& [codecs, layers] : replacements) {
    const bool is_all = layers == layers_where(plan, &LayerPlan::is_coded);
    for (const Side side : kSides) {
      preset = is_all ? with_codec(std::move(preset), side, codecs[side])
                      : with_codec(std::move(preset), side, codecs[side], shape, layers);
    }
  }
  return preset;
}

Compatibility compare_with_settings(const Plan& plan, const Engine& engine,
                                    const ExportOptions& options) {
  const RankedSettings settings(plan, engine, options);
  if (settings.ranked().empty())
    return {
        {},
        false,
        {fmt::format("{} does not support the KV quantization that this model's config declares",
                     engine.title)}};
  Compatibility compatibility{*settings.ranked().front(), false, {}};
  if (std::ranges::none_of(plan.layers, &LayerPlan::quantized) &&
      plan.kv_scheme != KvScheme::none && compatibility.setting.codecs != BySide<Codec>()) {
    compatibility.differences = {
        fmt::format("this checkpoint declares a quantized KV cache, and {} has no setting that "
                    "stores it in the model's own dtype",
                    engine.title)};
    return compatibility;
  }
  compatibility.uses_setting = std::ranges::any_of(plan.layers, [&](const LayerPlan& layer) {
    return layer.is_coded() &&
           layer.codecs == settings.for_layer(compatibility.setting, layer).codecs_for(layer.shape);
  });
  compatibility.differences = by_layers(plan, [&](const LayerPlan& layer) {
    return layer_difference(plan, layer, settings.for_layer(compatibility.setting, layer),
                            compatibility.uses_setting, engine, options);
  });
  if (plan.keep != Keep() && std::ranges::any_of(plan.layers, &LayerPlan::is_coded)) {
    compatibility.differences.push_back(fmt::format(
        "this plan keeps the first {} and last {} tokens unquantized, but {} has no such setting",
        plan.keep.first, plan.keep.last, engine.title));
  }
  return compatibility;
}

Preset named_near(Preset near, const Engine& engine) {
  near.name = "near-" + near.name;
  near.description.clear();
  near.target = engine.name;
  return near;
}

bool is_served(const Plan& plan, const Engine& engine, const ExportOptions& options) {
  return plan.fit_errors.empty() && check_compatibility(plan, engine, options).can_serve();
}

}  // namespace

Compatibility check_compatibility(const Plan& plan, const Engine& engine,
                                  const ExportOptions& options) {
  Compatibility compatibility =
      (engine.loads_plans() ? compare_as_plan : compare_with_settings)(plan, engine, options);
  if (compatibility.can_serve() && is_unknown(options.deployment.gpu)) {
    if (const auto note = gpu_note(plan, engine, options))
      compatibility.setting.notes.push_back(*note);
  }
  return compatibility;
}

std::optional<Preset> nearest_preset(const Preset& preset, const ModelShape& shape,
                                     const Engine& engine, const ExportOptions& options) {
  const Plan plan = resolve(preset, shape);
  if (engine.loads_plans()) {
    const Preset near = with_served_codecs(preset, shape, engine, options);
    const Plan served = resolve(near, shape);
    if (!is_served(served, engine, options)) return std::nullopt;
    return named_near(near, engine);
  }
  const RankedSettings settings(plan, engine, options);
  for (const EngineSetting* setting : settings.ranked()) {
    Preset near =
        with_loaded_scales(with_setting(preset, plan, shape, settings, *setting), shape, engine);
    Plan served = resolve(near, shape);
    if (setting->can_skip_layers) {
      const std::vector<LayerIndex> refused = layers_where(served, [&](const LayerPlan& layer) {
        return layer.is_coded() &&
               !engine.why_unsupported(served, layer, *setting, options).empty();
      });
      served = resolve(near = with_ignored(near, shape, refused, true), shape);
      if (!refused.empty() && std::ranges::none_of(served.layers, &LayerPlan::is_coded)) continue;
    }
    if (is_served(served, engine, options)) return named_near(std::move(near), engine);
  }
  return std::nullopt;
}

std::string summary_of(const Plan& plan) {
  std::map<BySide<Codec>, std::vector<LayerIndex>> layers_by_codecs;
  for (const LayerPlan& layer : plan.layers)
    layers_by_codecs[layer.codecs_in_use()].push_back(layer.shape.index);
  std::vector<std::string> parts;
  for (const auto& [codecs, layers] : layers_by_codecs) {
    parts.insert(
        parts.begin(),
        fmt::format("{} in {}", codecs == BySide<Codec>() ? "no quantization" : pair_of(codecs),
                    layer_list(layers)));
  }
  return joined(parts, "; ");
}

}  // namespace kvlens
