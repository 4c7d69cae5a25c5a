#include "core/plan/preset/model_identity_yaml.h"

namespace kvlens {

ModelIdentity read_model_identity(const YamlEntry& entry) {
  if (!entry.node.IsMap()) return entry.text();
  const YamlEntry::Map found =
      entry.members({"name", "weights_id", "type", "layers", "kv_heads", "head_dim"});
  if (!found.contains("name")) entry.fail(entry.key + ": the model needs a name");
  if (found.contains("layers") != found.contains("kv_heads") ||
      found.contains("layers") != found.contains("head_dim"))
    entry.fail(entry.key + ": give all of layers, kv_heads and head_dim, or none of them");
  ModelIdentity model;
  for (const auto& [key, value] : found) {
    if (key == "name") model.name = value.text();
    if (key == "weights_id") model.weights_id = value.text();
    if (key == "type") model.type = value.text();
    if (key == "layers") model.layers = static_cast<int>(value.integer(1, kMaxLayers));
    if (key == "kv_heads") model.kv_heads = static_cast<int>(value.integer(1, kMaxHeads));
    if (key == "head_dim") model.head_dim = static_cast<int>(value.integer(1, kMaxHeadDim));
  }
  return model;
}

void write_model_identity(YAML::Emitter& out, const ModelIdentity& model) {
  if (model == ModelIdentity(model.name)) return write_text(out, model.name);
  write_text(out << YAML::Flow << YAML::BeginMap << "name", model.name);
  if (!model.weights_id.empty()) out << "weights_id" << YAML::SingleQuoted << model.weights_id;
  if (!model.type.empty()) write_text(out << "type", model.type);
  if (model.layers > 0)
    out << "layers" << model.layers << "kv_heads" << model.kv_heads << "head_dim" << model.head_dim;
  out << YAML::EndMap;
}

}  // namespace kvlens
