#pragma once

#include <map>
#include <optional>

#include "core/deploy/engines/registry.h"

namespace kvlens {

constexpr int kFewestTrialTokens = 16;

struct Budget {
  enum class Kind { bits, gibibytes, kl };

  Kind kind = Kind::bits;
  double limit = 4;

  bool operator==(const Budget&) const = default;
};

/// Which plans a search may choose among.
struct Scope {
  const Engine* engine = nullptr;  ///< that must serve the plan
  ExportOptions engine_options{};  ///< with the deployment, but for its context
  /// Codecs to choose from. With none, all of the engine's, or else KV Lens's own at each width.
  std::vector<BySide<Codec>> candidates{};
  /// In their place: each layer has the codecs that this gives it, or is ignored.
  std::optional<Preset> base{};
  /// By index in the model. Two codecs `none` leave a layer unquantized.
  std::map<LayerIndex, BySide<Codec>> pins{};
  Keep keep{};
  // Each lets a search among KV Lens's own codecs replace that part of `keep`.
  bool chooses_first = false;
  bool chooses_last = false;

  /// Whether any layer may have any codecs, and any tokens may stay unquantized.
  bool mixes_freely() const { return engine == nullptr || engine->loads_plans(); }
  bool chooses_keep() const {
    return (chooses_first || chooses_last) && mixes_freely() && !base && candidates.empty();
  }

  bool operator==(const Scope&) const = default;
};

struct Goal {
  Scope scope;
  Budget budget;
  int64_t context = 0;  ///< the length at which sizes count; 0 for the model's context
  /// At most, null trials included, though keys and values get at least one each. With 0, as many
  /// as suit the device.
  int trials = 0;

  bool operator==(const Goal&) const = default;
};

}  // namespace kvlens
