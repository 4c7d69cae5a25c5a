#include "core/plan/preset/plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "core/base/error.h"
#include "core/base/text.h"

namespace kvlens {
namespace {

/// Applies `change` to each layer that the list names, and warns of doubtful entries.
template <typename Change>
void apply(const LayerList& list, std::string_view role, const ModelShape& shape, Plan& plan,
           Change change) {
  for (const LayerSelector& selector : list) {
    const std::vector<LayerIndex> matched = selector.matches(shape);
    for (LayerPlan& layer : plan.layers) {
      if (std::ranges::binary_search(matched, layer.shape.index)) change(layer);
    }
    if (auto doubt = selector_warning(selector, role, shape))
      plan.warnings.push_back(std::move(*doubt));
  }
}

/// Gives each layer the calibration that was saved for its codec, and names the layers that it
/// fails.
void attach_calibrations(const Preset& preset, Side side, Plan& plan) {
  std::map<std::string, std::vector<LayerIndex>> fit_errors;
  std::vector<LayerIndex> uncovered;
  for (LayerPlan& layer : plan.layers) {
    const LayerIndex index = layer.shape.index;
    const auto note_in = [&](std::vector<LayerIndex>& layers) {
      if (!layer.ignored && (layers.empty() || layers.back() != index)) layers.push_back(index);
    };
    for_each_codec(layer, [&](Side own, const Codec& codec, SharedCalibration& calibration) {
      if (own != side || !codec.needs_fit()) return;
      const SharedCalibration saved = calibration_for(preset, index, side, codec);
      if (!saved) return note_in(uncovered);
      const auto problem = saved_fit_error(*saved, layer.shape);
      if (!problem) calibration = saved;
      if (problem && !layer.ignored) note_in(fit_errors[*problem]);
    });
  }
  for (const auto& [problem, layers] : fit_errors) {
    plan.fit_errors.push_back(scale_message(layers, side, problem));
  }
  if (!uncovered.empty() && !preset.calibrations.empty()) {
    plan.warnings.push_back(fmt::format(
        "The saved calibration does not match the codecs of the {}s in {}. Calibrate again.",
        name_of(side), layer_list(uncovered)));
  }
}

/// Returns why it cannot be done, if it cannot.
std::string set_head_codec(LayerPlan& layer, Side side, int head, const Codec& codec) {
  if (head >= layer.shape.kv_heads)
    return fmt::format("there is no KV head {}; the last is {}", head, layer.shape.kv_heads - 1);
  std::map<int, HeadCodec>& heads = layer.heads[side];
  for (int other = 0; other < layer.shape.kv_heads && codec.is_lossy(); ++other) {
    const Codec& own = heads.contains(other) ? heads[other].codec : layer.codecs[side];
    if (other != head && own.is_lossy() && keep_of(own, {}) != keep_of(codec, {}))
      return fmt::format("all heads' {}s need the same token_group, batch and delay",
                         name_of(side));
  }
  heads[head] = {codec};
  // No entry repeats the layer's codec, and some head has that codec.
  if (std::ssize(heads) == layer.shape.kv_heads) layer.codecs[side] = codec;
  std::erase_if(heads, [&](const auto& entry) { return entry.second.codec == layer.codecs[side]; });
  return {};
}

void apply_override(const Override& override, const ModelShape& shape, Plan& plan) {
  std::map<std::string, std::set<LayerIndex>> refusals;
  apply(override.layers, "overrides", shape, plan, [&](LayerPlan& layer) {
    layer.arithmetic = override.arithmetic.value_or(layer.arithmetic);
    for (const Side side : kSides) {
      const std::optional<Codec>& codec = override.codecs[side];
      if (!codec) continue;
      if (override.heads.empty() ||
          std::ranges::includes(override.heads, indices_below<int>(layer.shape.kv_heads))) {
        layer.codecs[side] = *codec;
        layer.heads[side].clear();
      }
      for (const int head : override.heads) {
        if (const std::string why = set_head_codec(layer, side, head, *codec); !why.empty())
          refusals[why].insert(layer.shape.index);
      }
    }
  });
  for (const auto& [why, layers] : refusals) {
    plan.warnings.push_back(fmt::format("overrides: 'heads' has no effect in {}, as {}.",
                                        layer_list(std::vector(layers.begin(), layers.end())),
                                        why));
  }
}

void warn_of_other_model(const Preset& preset, const ModelShape& shape, Plan& plan) {
  if (const auto mismatch = model_mismatch(preset.tuned_for.value_or(ModelIdentity()), shape))
    plan.warnings.push_back(fmt::format("This plan was tuned for {}.", *mismatch));
  for (const SharedCalibration& saved : preset.calibrations) {
    const auto mismatch = model_mismatch(saved->model, shape);
    if (!mismatch || saved->model == preset.tuned_for) continue;
    plan.warnings.push_back(fmt::format("The calibration was made on {}.", *mismatch));
    break;
  }
}

}  // namespace

std::optional<std::string> selector_warning(const LayerSelector& selector, std::string_view role,
                                            const ModelShape& shape) {
  const std::vector<LayerIndex> matched = selector.matches(shape);
  if (matched.empty()) {
    if (const auto others = selector.uncached_matches(shape); !others.empty()) {
      const std::optional<CacheSlot> shared = shape.slot_read_by(others.front());
      return fmt::format(
          "{}: '{}' has no effect. Layer {} is {}.{}{}", role, selector.text(), others.front(),
          shape.uncached_layer_text(others.front()),
          others.size() > 1 ? " No other layer that it names has its own cache." : "",
          shared ? fmt::format(" To change that cache, name layer {}.", shape.index_of(*shared))
                 : "");
    }
    return fmt::format("{}: '{}' matches no layer of this model{}.", role, selector.text(),
                       selector.is_pattern() && !shape.layers.empty()
                           ? ", whose layers have names like " + shape.layers.front().module_name
                           : "");
  }
  const std::optional<LayerSelector> exact = selector.narrowed(shape);
  if (!exact) return std::nullopt;
  return fmt::format("{}: '{}' matches {} layers: {}. To match only {}, write '{}'.", role,
                     selector.text(), matched.size(), joined(as_ranges(matched)),
                     layer_list(exact->matches(shape)), exact->text());
}

LayerPlan LayerPlan::of_head(int kv_head) const {
  LayerPlan plan = *this;
  plan.heads = {};
  for (const Side side : kSides) {
    const auto own = heads[side].find(kv_head);
    if (own == heads[side].end()) continue;
    plan.codecs[side] = own->second.codec;
    plan.calibrations[side] = own->second.calibration;
  }
  return plan;
}

LayerPlan LayerPlan::side_alone(Side side) const {
  LayerPlan alone{
      .shape = shape, .codecs = {}, .ignored = ignored, .rounding = rounding.share_of(side)};
  alone.codecs[side] = codecs[side];
  alone.calibrations[side] = calibrations[side];
  alone.heads[side] = heads[side];
  const auto operand = side == Side::key ? &Arithmetic::queries : &Arithmetic::probabilities;
  alone.arithmetic.*operand = arithmetic.*operand;
  return alone;
}

std::vector<HeadGroup> LayerPlan::head_groups() const {
  if (!has_head_overrides()) return {{indices_below<int>(shape.kv_heads), *this}};
  std::vector<HeadGroup> groups;
  for (int head = 0; head < shape.kv_heads; ++head) {
    LayerPlan plan = of_head(head);
    auto group = std::ranges::find(groups, plan, &HeadGroup::plan);
    if (group == groups.end()) group = groups.insert(group, {{}, std::move(plan)});
    group->heads.push_back(head);
  }
  return groups;
}

LayerPlan HeadGroup::alone() const {
  LayerPlan part = plan;
  part.shape.kv_heads = static_cast<int>(heads.size());
  part.shape.heads = plan.shape.heads / plan.shape.kv_heads * part.shape.kv_heads;
  return part;
}

SharedCalibration calibration_for(const Preset& preset, LayerIndex layer, Side side,
                                  const Codec& codec) {
  // A layer that is given another layer's codec needs fitting, but a missing scale is an error.
  return find_calibration(preset.calibrations, side, codec,
                          codec.observes_range() ? std::nullopt : std::optional(layer));
}

std::optional<std::string> saved_fit_error(const Calibration& calibration,
                                           const LayerShape& layer) {
  const auto fit = calibration.layers.find(layer.index);
  return fit_error(fit == calibration.layers.end() ? Fit() : fit->second, calibration.codec,
                   layer.kv_heads, layer.dim[calibration.side]);
}

std::string scale_message(std::span<const LayerIndex> layers, Side side, std::string_view words) {
  return fmt::format("In {}, the {}s' {}.", layer_list(layers), name_of(side), words);
}

std::vector<TokenRange> Prefill::exact_chunks(std::span<const TokenRange> prefills) const {
  std::vector<TokenRange> chunks;
  for (const TokenRange prompt : prefills) {
    for (int64_t begin = prompt.begin; exact_chunk > 0 && begin < prompt.end;
         begin += exact_chunk) {
      const TokenRange chunk{begin, std::min(begin + exact_chunk, prompt.end)};
      if (begin == 0 || chunk.size() >= shortest_chunk) chunks.push_back(chunk);
    }
  }
  return chunks;
}

void Plan::check_fits() const {
  if (fit_errors.empty()) return;
  // A warning often gives the cause, such as a calibration for another model.
  throw InputError("{}: its scales cannot be used.\n- {}{}{}", name, joined(fit_errors, "\n- "),
                   warnings.empty() ? "" : "\n", joined(warnings, "\n"));
}

Plan resolve(const Preset& preset, const ModelShape& shape) {
  const NonCacheMemory non_cache = shape.non_cache.value_or(NonCacheMemory());
  Plan plan{.name = preset.name,
            .layer_count = shape.layer_count,
            .keep = preset.keep,
            .layers = {},
            .warnings = {},
            .fit_errors = {},
            .kv_scheme = shape.kv_scheme,
            .is_hybrid = shape.is_hybrid,
            .missing_layers = shape.missing_layers(),
            .checkpoint = shape.checkpoint,
            .state_bytes = non_cache.state_bytes,
            .recurrent_layers = shape.recurrent_layers,
            .recurrence = shape.recurrence,
            .state = non_cache.state,
            .is_assumed = shape.is_assumed,
            .is_gguf = !shape.gguf.empty(),
            .model = shape};
  for (const LayerShape& layer : shape.layers)
    plan.layers.push_back({layer, preset.codecs, false, preset.arithmetic});
  for (const Override& override : preset.overrides) apply_override(override, shape, plan);
  apply(preset.ignore, "ignore", shape, plan, [](LayerPlan& layer) { layer.ignored = true; });
  for (const Side side : kSides) attach_calibrations(preset, side, plan);
  warn_of_other_model(preset, shape, plan);
  return plan;
}

}  // namespace kvlens
