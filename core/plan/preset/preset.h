#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/plan/fit/calibration.h"
#include "core/plan/preset/layer_selector.h"
#include "core/runtime/backend/arithmetic.h"

namespace kvlens {

struct Override {
  LayerList layers;
  BySide<std::optional<Codec>> codecs;
  std::optional<Arithmetic> arithmetic{};
  std::vector<int> heads{};  ///< KV heads, ascending; with none, all of them

  bool operator==(const Override&) const = default;
};

/// What a person writes. It means something only once it is resolved against a model; see `Plan`.
struct Preset {
  std::string name;
  std::string description;
  BySide<Codec> codecs;
  LayerList ignore;                 ///< beats the overrides
  std::vector<Override> overrides;  ///< a later one beats an earlier one
  Keep keep;
  Arithmetic arithmetic;
  std::vector<SharedCalibration> calibrations;
  std::optional<ModelIdentity> tuned_for{};  ///< the model on which a search chose its codecs
  /// The engine that it is named after or came from, as `--target` spells it; may be empty.
  std::string target{};

  bool operator==(const Preset&) const = default;
};

}  // namespace kvlens
