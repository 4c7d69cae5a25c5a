#pragma once

#include <functional>
#include <set>

#include "core/measure/tuning/goal.h"

namespace kvlens {

/// One codec on one side of one layer.
struct Placement {
  size_t layer;  ///< its cache slot, as everywhere in a search, and not its index in the model
  Side side;
  Codec codec;

  CacheSlot slot() const { return static_cast<CacheSlot>(layer); }
  /// With the other side unquantized.
  BySide<Codec> codecs() const {
    return side == Side::key ? BySide<Codec>{codec, {}} : BySide<Codec>{{}, codec};
  }
  auto operator<=>(const Placement&) const = default;
};

/// One plan of a search space.
struct Pick {
  size_t menu = 0;
  std::vector<uint16_t> options;  ///< for each layer

  auto operator<=>(const Pick&) const = default;
};

/// The plans of a `Scope`. An engine's layers cannot mix its settings freely, so there are several
/// menus; a plan takes one menu, and from it one option for each layer.
class SearchSpace {
 public:
  using Menu = std::vector<std::vector<BySide<Codec>>>;
  using Calibrate = std::function<SharedCalibration(Side, const Codec&)>;

  /// `calibrate` is called here only for an engine's static scales, which decide what it serves.
  /// Throws `InputError` if no plan is left.
  SearchSpace(const Scope& scope, ModelShape shape, const Calibrate& calibrate);

  /// As a study has saved it.
  SearchSpace(ModelShape shape, Keep keep, std::optional<Preset> base, std::vector<Menu> menus,
              std::vector<SharedCalibration> calibrations);

  /// Fetches the remaining calibrations; the members that give plans and presets need them.
  void calibrate(const Calibrate& calibrate);

  const ModelShape& shape() const { return shape_; }
  Keep keep() const { return keep_; }
  const std::vector<Menu>& menus() const { return menus_; }
  const std::vector<SharedCalibration>& calibrations() const { return calibrations_; }
  const BySide<Codec>& codecs(const Pick& pick, size_t layer) const {
    return menus_[pick.menu][layer][pick.options[layer]];
  }
  /// Each lossy one that some plan has.
  std::set<Placement> placements() const;

  LayerPlan layer_plan(size_t layer, const BySide<Codec>& codecs) const;
  LayerPlan layer_plan(const Placement& alone) const {
    return layer_plan(alone.layer, alone.codecs());
  }
  /// With the calibrations that it needs, so it stands alone.
  Preset preset(const Pick& pick) const;

 private:
  Menu open_menu(const Scope& scope) const;
  void add_engine_menus(const Scope& scope, const Calibrate& calibrate);
  void fetch(const BySide<Codec>& codecs, const Calibrate& calibrate);
  void add(Menu menu);

  ModelShape shape_;
  Keep keep_;
  std::optional<Preset> base_;
  std::vector<Menu> menus_;
  std::vector<SharedCalibration> calibrations_;
};

}  // namespace kvlens
