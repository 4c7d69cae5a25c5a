#include "core/measure/tuning/search_space.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/deploy/engines/rounding.h"
#include "core/deploy/engines/served.h"
#include "core/plan/preset/carry_over.h"
#include "core/runtime/codec/codec_table.h"

namespace kvlens {
namespace {

/// Both sides quantized, or neither, as fused attention needs them.
std::vector<BySide<Codec>> own_pairs() {
  const BySide<std::vector<Codec>> own = own_codecs();
  std::vector<BySide<Codec>> pairs(1);
  for (const Codec& key : own.key) {
    for (const Codec& value : own.value) pairs.push_back({key, value});
  }
  return pairs;
}

/// Any candidate's keys with any candidate's values, and either side unquantized.
std::vector<BySide<Codec>> all_pairs(std::span<const BySide<Codec>> candidates) {
  BySide<std::set<Codec>> sides{{Codec()}, {Codec()}};
  for (const BySide<Codec>& candidate : candidates) {
    for (const Side side : kSides) sides[side].insert(candidate[side]);
  }
  std::vector<BySide<Codec>> pairs;
  for (const Codec& key : sides.key) {
    for (const Codec& value : sides.value) pairs.push_back({key, value});
  }
  return pairs;
}

/// Without those that the scope's engine refuses. Throws `InputError`, with the cause, if that
/// leaves a layer none, or leaves nothing quantized.
SearchSpace::OptionSet served_options(SearchSpace::OptionSet options, const Scope& scope,
                                      const ModelShape& shape) {
  Plan model = resolve({}, shape);
  model.keep = scope.keep;
  std::string refusal;
  const auto fail = [&] { throw InputError("{} cannot serve {}", scope.engine->title, refusal); };
  bool quantizes = false;
  for (const CacheSlot slot : options.indices()) {
    const LayerShape& layer = shape.layers[slot];
    std::erase_if(options[slot], [&](const BySide<Codec>& codecs) {
      const std::string why =
          scope.engine->why_unsupported(model, {layer, codecs}, {}, scope.engine_options);
      if (!why.empty()) refusal = fmt::format("layer {}: {}", layer.index, why);
      quantizes |= why.empty() && codecs != BySide<Codec>();
      return !why.empty();
    });
    if (options[slot].empty()) fail();
  }
  if (!quantizes && !refusal.empty()) fail();
  return options;
}

template <typename Item>
Item commonest(const std::map<Item, int>& counts) {
  return counts.empty() ? Item() : std::ranges::max_element(counts, {}, [](const auto& entry) {
                                     return entry.second;
                                   })->first;
}

/// Those of `all` that `preset` uses, each for the layers that use it.
std::vector<SharedCalibration> used_by(Preset preset, std::vector<SharedCalibration> all,
                                       const ModelShape& shape) {
  preset.calibrations = std::move(all);
  const Plan plan = resolve(preset, shape);
  std::vector<SharedCalibration> used;
  for (const SharedCalibration& whole : preset.calibrations) {
    Calibration part{whole->side,  whole->codec,  whole->origin,
                     whole->model, whole->source, whole->texts};
    for (const LayerPlan& layer : plan.layers) {
      if (layer.calibrations[part.side].get() == whole.get())
        part.layers.insert(*whole->layers.find(layer.shape.index));
    }
    if (!part.layers.empty()) used.emplace_back(std::move(part));
  }
  return used;
}

}  // namespace

BySide<std::vector<Codec>> own_codecs() {
  constexpr int kWidestWithHalves = 4;
  BySide<Codec> codecs{find_codec("graded1").value(), find_codec("unbiased1").value()};
  BySide<std::vector<Codec>> all;
  for (int bits = 1; bits <= widths_of(codecs.key.code, codecs.key.scale).most; ++bits) {
    for (const Side side : kSides) {
      codecs[side].bits = bits;
      all[side].push_back(codecs[side]);
    }
    if (bits <= kWidestWithHalves) all.key.emplace_back(codecs.key).half_bit = true;
  }
  return all;
}

SearchSpace::SearchSpace(const Scope& scope, ModelShape shape, const Calibrate& calibrate)
    : shape_(std::move(shape)),
      keep_(scope.keep),
      base_(scope.base),
      deployment_(scope.engine_options.deployment) {
  deployment_.target = {scope.engine};
  if (base_ && std::ranges::any_of(base_->overrides,
                                   [](const Override& one) { return !one.heads.empty(); })) {
    throw InputError(
        "{} gives single heads their own codecs, but a search chooses whole layers; tune first, "
        "and add the head overrides afterwards",
        base_->name);
  }
  // A saved calibration serves if no layer lacks it.
  for (const SharedCalibration& saved : scope.base.value_or(Preset()).calibrations) {
    if (std::ranges::none_of(shape_.layers, [&](const LayerShape& layer) {
          return saved_fit_error(*saved, layer).has_value();
        }))
      calibrations_.push_back(saved);
  }
  if (scope.mixes_freely()) {
    add(scope.engine != nullptr ? served_options(open_option_set(scope), scope, shape_)
                                : open_option_set(scope));
    return;
  }
  if (keep_ != Keep())
    throw InputError("{} has no setting to keep the first or last tokens unquantized",
                     scope.engine->title);
  add_engine_option_sets(scope, calibrate);
  note_roundings();
  if (placements().empty()) {
    throw InputError("{} cannot serve any quantized plan for this model{}", scope.engine->title,
                     scope.base || !scope.candidates.empty() || !scope.pins.empty()
                         ? " with these codecs and pins"
                         : "");
  }
}

SearchSpace::SearchSpace(ModelShape shape, Keep keep, std::optional<Preset> base,
                         Deployment deployment, std::vector<OptionSet> option_sets,
                         std::vector<SharedCalibration> calibrations)
    : shape_(std::move(shape)),
      keep_(keep),
      base_(std::move(base)),
      deployment_(std::move(deployment)),
      option_sets_(std::move(option_sets)),
      calibrations_(std::move(calibrations)) {
  note_roundings();
}

SearchSpace::OptionSet SearchSpace::open_option_set(const Scope& scope) const {
  OptionSet option_set(shape_.layers.size(),
                       scope.candidates.empty() ? own_pairs() : all_pairs(scope.candidates));
  const Plan base = resolve(scope.base.value_or(Preset()), shape_);
  for (const CacheSlot slot : option_set.indices()) {
    if (scope.base) option_set[slot] = {{}, base.layers[slot].codecs};
    if (const auto pin = scope.pins.find(shape_.layers[slot].index); pin != scope.pins.end())
      option_set[slot] = {pin->second};
  }
  return option_set;
}

void SearchSpace::add_engine_option_sets(const Scope& scope, const Calibrate& calibrate) {
  const Engine& engine = *scope.engine;
  const OptionSet wanted = open_option_set(scope);
  const auto is_wanted = [&](CacheSlot slot, const BySide<Codec>& codecs) {
    return (!scope.base && scope.candidates.empty() &&
            !scope.pins.contains(shape_.layers[slot].index)) ||
           std::ranges::count(wanted[slot], codecs) > 0;
  };
  const Plan base = resolve(scope.base.value_or(Preset()), shape_);
  std::map<int, OptionSet> by_family;
  int lone_settings = 0;
  for (const EngineSetting& setting : engine.settings(base, scope.engine_options)) {
    OptionSet& option_set = by_family[setting.family != 0 ? setting.family : --lone_settings];
    option_set.resize(wanted.size());
    for (const CacheSlot slot : option_set.indices()) {
      if (setting.can_skip_layers && is_wanted(slot, {})) option_set[slot].emplace_back();
      const BySide<Codec>& codecs = setting.codecs_for(shape_.layers[slot]);
      if (!is_wanted(slot, codecs)) continue;
      const bool lacked_scales = !find_calibration(calibrations_, Side::key, codecs.key);
      fetch(codecs, calibrate);
      if (setting.shares_scales && lacked_scales) {
        const auto last_two = std::span(calibrations_).last(2);
        std::ranges::copy(with_shared_scales(last_two), last_two.begin());
      }
      const LayerPlan planned = layer_plan(slot, codecs);
      if (!planned.has_codec() ||
          engine.why_unsupported(base, planned, setting, scope.engine_options).empty())
        option_set[slot].push_back(codecs);
    }
  }
  for (auto& [family, option_set] : by_family) add(std::move(option_set));
}

void SearchSpace::add(OptionSet option_set) {
  for (std::vector<BySide<Codec>>& options : option_set) {
    if (options.empty()) return;
    std::ranges::sort(options);
    options.erase(std::unique(options.begin(), options.end()), options.end());
  }
  if (std::ranges::count(option_sets_, option_set) == 0)
    option_sets_.push_back(std::move(option_set));
}

void SearchSpace::note_roundings() {
  if (deployment_.target.engine == nullptr) return;
  const Plan model = served({});
  for (const OptionSet& option_set : option_sets_) {
    for (const CacheSlot slot : option_set.indices()) {
      for (const BySide<Codec>& option : option_set[slot]) {
        EngineRounding rounding = rounding_of(model, layer_plan(slot, option), deployment_);
        if (rounding != EngineRounding()) roundings_[{slot, option}] = std::move(rounding);
      }
    }
  }
}

void SearchSpace::fetch(const BySide<Codec>& codecs, const Calibrate& calibrate) {
  for (const Side side : kSides) {
    if (codecs[side].needs_fit() && !find_calibration(calibrations_, side, codecs[side]))
      calibrations_.push_back(calibrate(side, codecs[side]));
  }
}

void SearchSpace::calibrate(const Calibrate& calibrate) {
  for (const Placement& placement : placements()) fetch(placement.codecs(), calibrate);
}

Placement SearchSpace::placement(CacheSlot slot, const BySide<Codec>& option, Side side) const {
  const auto found = roundings_.find({slot, option});
  return {slot, side, option[side],
          found != roundings_.end() ? found->second.share_of(side) : EngineRounding()};
}

std::set<Placement> SearchSpace::placements() const {
  std::set<Placement> all;
  for (const OptionSet& option_set : option_sets_) {
    for (const CacheSlot slot : option_set.indices()) {
      for (const BySide<Codec>& option : option_set[slot]) {
        for (const Side side : kSides) {
          if (option[side].is_lossy()) all.insert(placement(slot, option, side));
        }
      }
    }
  }
  return all;
}

LayerPlan SearchSpace::layer_plan(CacheSlot slot, const BySide<Codec>& codecs) const {
  LayerPlan plan{shape_.layers[slot], codecs};
  for (const Side side : kSides)
    plan.calibrations[side] = find_calibration(calibrations_, side, codecs[side]);
  return plan;
}

LayerPlan SearchSpace::layer_plan(const Placement& alone) const {
  LayerPlan plan = layer_plan(alone.slot, alone.codecs());
  plan.rounding = alone.rounding;
  return plan;
}

Plan SearchSpace::served(const Preset& preset) const {
  return resolve_served(preset, shape_, deployment_);
}

Preset SearchSpace::preset(const Assignment& assignment) const {
  std::map<BySide<Codec>, int> counts;
  std::vector<LayerIndex> ignored;
  for (const CacheSlot slot : shape_.layers.indices()) {
    if (codecs(assignment, slot) == BySide<Codec>()) {
      ignored.push_back(shape_.layers[slot].index);
    } else {
      ++counts[codecs(assignment, slot)];
    }
  }
  Preset preset;
  preset.name = "tuned";
  preset.tuned_for = shape_;
  if (const Engine* engine = deployment_.target.engine) preset.target = engine->name;
  preset.codecs = base_ ? base_->codecs : commonest(counts);
  for (const Override& override : base_.value_or(Preset()).overrides) {
    if (override.codecs.key || override.codecs.value)
      preset.overrides.push_back({override.layers, override.codecs});
  }
  preset.ignore = layer_list_of(ignored);
  preset.keep = keep_;
  const Plan so_far = resolve(preset, shape_);
  for (const Side side : kSides) {
    std::map<Codec, std::vector<LayerIndex>> others;
    for (const CacheSlot slot : shape_.layers.indices()) {
      const BySide<Codec>& own = codecs(assignment, slot);
      if (own != BySide<Codec>() && own[side] != so_far.layers[slot].codecs[side])
        others[own[side]].push_back(shape_.layers[slot].index);
    }
    for (const auto& [codec, layers] : others) {
      preset.overrides.push_back({layer_list_of(layers), {}});
      preset.overrides.back().codecs[side] = codec;
    }
  }
  preset.calibrations = used_by(preset, calibrations_, shape_);
  return preset;
}

}  // namespace kvlens
