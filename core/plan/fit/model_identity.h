#pragma once

#include <optional>
#include <string>

#include "core/base/model_shape.h"

namespace kvlens {

/// Which model a fit or a tuned plan was made for. Any part but the name may be unknown.
struct ModelIdentity {
  ModelIdentity() = default;
  /// All that a hand-written preset or another tool's file may tell.
  ModelIdentity(std::string name) : name(std::move(name)) {}
  ModelIdentity(const ModelShape& shape);

  std::string name;
  std::string weights_id;
  std::string type;
  int layers = 0;  ///< 0 if the shape is unknown
  // Of the first layer that has a cache.
  int kv_heads = 0;
  int head_dim = 0;

  bool operator==(const ModelIdentity&) const = default;
};

/// "gpt2, but this model is SmolLM2", with whatever else tells the two apart; nothing if `used_on`
/// can be taken for `made_for`. The weights decide if both know them. Else the shape does, and also
/// the name if `made_for` does not know its weights.
std::optional<std::string> model_mismatch(const ModelIdentity& made_for,
                                          const ModelIdentity& used_on);

}  // namespace kvlens
