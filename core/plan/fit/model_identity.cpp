#include "core/plan/fit/model_identity.h"

#include <fmt/core.h>

#include <filesystem>
#include <tuple>

namespace kvlens {
namespace {

bool shapes_differ(const ModelIdentity& a, const ModelIdentity& b) {
  if (!a.type.empty() && !b.type.empty() && a.type != b.type) return true;
  return a.layers > 0 && b.layers > 0 &&
         std::tie(a.layers, a.kv_heads, a.head_dim) != std::tie(b.layers, b.kv_heads, b.head_dim);
}

/// A Hub name and a folder of the same model differ by the owner.
bool names_differ(const ModelIdentity& a, const ModelIdentity& b) {
  return std::filesystem::path(a.name).filename() != std::filesystem::path(b.name).filename();
}

std::string shape_summary(const ModelIdentity& model) {
  if (model.layers == 0) return model.type;
  return fmt::format("{}{}{} layers, {} KV heads of size {}", model.type,
                     model.type.empty() ? "" : ", ", model.layers, model.kv_heads, model.head_dim);
}

}  // namespace

ModelIdentity::ModelIdentity(const ModelShape& shape)
    : name(shape.name), weights_id(shape.weights_id), type(shape.type) {
  if (shape.layers.empty()) return;
  layers = shape.layer_count;
  kv_heads = shape.layers.front().kv_heads;
  head_dim = shape.layers.front().dim.key;
}

std::optional<std::string> model_mismatch(const ModelIdentity& made_for,
                                          const ModelIdentity& used_on) {
  const bool knows_weights = !made_for.weights_id.empty() && !used_on.weights_id.empty();
  if (knows_weights && made_for.weights_id == used_on.weights_id) return std::nullopt;
  if (shapes_differ(made_for, used_on)) {
    return fmt::format("{} ({}), but this model is {} ({})",
                       made_for.name.empty() ? "another model" : made_for.name,
                       shape_summary(made_for), used_on.name, shape_summary(used_on));
  }
  std::string both = fmt::format("{}, but this model is {}", made_for.name, used_on.name);
  if (knows_weights) return both + ", with different weights";
  if (made_for.weights_id.empty() && !made_for.name.empty() && names_differ(made_for, used_on))
    return both;
  return std::nullopt;
}

}  // namespace kvlens
