#pragma once

#include <functional>
#include <set>

#include "core/measure/tuning/goal.h"

namespace kvlens {

/// KV Lens's own codecs, at each width that a search offers.
BySide<std::vector<Codec>> own_codecs();

/// One codec on one side of one layer.
struct Placement {
  CacheSlot slot;
  Side side;
  Codec codec;
  /// What the engine rounds with it. Queries and the order of channels count with the keys.
  EngineRounding rounding{};

  static Placement of(CacheSlot slot, const LayerPlan& layer, Side side) {
    return {slot, side, layer.codecs[side], layer.rounding.share_of(side)};
  }
  /// With the other side unquantized.
  BySide<Codec> codecs() const {
    return side == Side::key ? BySide<Codec>{codec, {}} : BySide<Codec>{{}, codec};
  }
  auto operator<=>(const Placement&) const = default;
};

/// One plan of a search space.
struct Assignment {
  size_t option_set = 0;
  BySlot<uint16_t> options;

  auto operator<=>(const Assignment&) const = default;
};

/// The plans of a `Scope`. An engine's layers cannot mix its settings freely, so there are several
/// option sets; a plan takes one option set, and from it one option for each layer.
class SearchSpace {
 public:
  using OptionSet = BySlot<std::vector<BySide<Codec>>>;
  using Calibrate = std::function<SharedCalibration(Side, const Codec&)>;

  /// `calibrate` is called here only for an engine's static scales, which decide what it serves.
  /// Throws `InputError` if no plan is left.
  SearchSpace(const Scope& scope, ModelShape shape, const Calibrate& calibrate);

  /// As a study has saved it. The deployment's target serves its plans.
  SearchSpace(ModelShape shape, Keep keep, std::optional<Preset> base, Deployment deployment,
              std::vector<OptionSet> option_sets, std::vector<SharedCalibration> calibrations);

  /// Fetches the remaining calibrations; the members that give plans and presets need them.
  void calibrate(const Calibrate& calibrate);

  const ModelShape& shape() const { return shape_; }
  Keep keep() const { return keep_; }
  /// Its target is the scope's engine.
  const Deployment& deployment() const { return deployment_; }
  const std::vector<OptionSet>& option_sets() const { return option_sets_; }
  const std::vector<SharedCalibration>& calibrations() const { return calibrations_; }
  const BySide<Codec>& codecs(const Assignment& assignment, CacheSlot slot) const {
    return option_sets_[assignment.option_set][slot][assignment.options[slot]];
  }
  /// One side of one of the slot's options.
  Placement placement(CacheSlot slot, const BySide<Codec>& option, Side side) const;
  /// Each lossy one that some plan has.
  std::set<Placement> placements() const;

  LayerPlan layer_plan(CacheSlot slot, const BySide<Codec>& codecs) const;
  LayerPlan layer_plan(const Placement& alone) const;
  /// With the calibrations that it needs, so it stands alone.
  Preset preset(const Assignment& assignment) const;
  /// Any preset, as the search's engine serves it.
  Plan served(const Preset& preset) const;

 private:
  OptionSet open_option_set(const Scope& scope) const;
  void add_engine_option_sets(const Scope& scope, const Calibrate& calibrate);
  void fetch(const BySide<Codec>& codecs, const Calibrate& calibrate);
  void add(OptionSet option_set);
  void note_roundings();

  ModelShape shape_;
  Keep keep_;
  std::optional<Preset> base_;
  Deployment deployment_;
  std::vector<OptionSet> option_sets_;
  std::vector<SharedCalibration> calibrations_;
  std::map<std::pair<CacheSlot, BySide<Codec>>, EngineRounding> roundings_;  // where there is any
};

}  // namespace kvlens
