#include "core/capture/capture_metadata.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <limits>

#include "core/model/config.h"

namespace kvlens {
namespace {

constexpr int kVersion = 1;

void apply_layer(const Json& entry, LayerShape& shape, CapturedLayer& layer) {
  for (const auto& [key, value] : entry.members()) {
    if (key == "module") {
      shape.module_name = value.text(shape.module_name);
    } else if (key == "scale") {
      shape.attention.scale = static_cast<float>(value.positive(shape.attention.scale));
    } else if (key == "window") {
      shape.attention.window = value.integer(1, kMaxTokens, shape.attention.window);
    } else if (key == "cap") {
      shape.attention.cap = static_cast<float>(value.positive(0));
    } else if (key == "rope") {
      if (!value.is_set()) continue;
      for (const Json& frequency : value["frequencies"].items()) {
        layer.rope_frequencies.push_back(static_cast<float>(frequency.positive()));
      }
    } else if (key != "index") {
      value.fail("unknown key; a layer has index, module, scale, window, cap and rope");
    }
  }
}

}  // namespace

void check_capture_version(const Json& metadata) {
  const int64_t version = metadata["version"].integer(1, std::numeric_limits<int>::max(), kVersion);
  if (version > kVersion) {
    metadata["version"].fail(fmt::format(
        "this capture has format {}; update KV Lens, which reads {}", version, kVersion));
  }
}

void apply_capture_metadata(const Json& metadata, Capture& capture) {
  ModelShape& shape = capture.shape;
  shape.name = metadata["model"].text(shape.name);
  shape.layer_count = static_cast<int>(
      metadata["layer_count"].integer(shape.layer_count, kMaxLayers, shape.layer_count));
  shape.context = metadata["context"].integer(1, kMaxTokens, shape.context);
  if (metadata["config"].is_set()) capture.config = metadata["config"].dump();
  shape.type = metadata["config"]["model_type"].text("");
  shape.kv_scheme = kv_scheme_of(metadata["config"]);
  if (!metadata["layers"].is_set()) return;
  for (const Json& entry : metadata["layers"].items()) {
    const int64_t index = entry["index"].integer(0, kMaxLayers);
    const auto found = std::ranges::find(shape.layers, index, &LayerShape::index);
    if (found == shape.layers.end()) continue;  // its tensors were left out
    apply_layer(entry, *found, capture.layers[found - shape.layers.begin()]);
  }
}

std::string capture_metadata(const Capture& capture) {
  using nlohmann::ordered_json;
  ordered_json layers = ordered_json::array();
  for (size_t i = 0; i < capture.layers.size(); ++i) {
    const LayerShape& shape = capture.shape.layers[i];
    ordered_json layer{
        {"index", shape.index}, {"module", shape.module_name}, {"scale", shape.attention.scale}};
    if (shape.attention.window > 0) layer["window"] = shape.attention.window;
    if (shape.attention.cap > 0) layer["cap"] = shape.attention.cap;
    if (!capture.layers[i].rope_frequencies.empty()) {
      layer["rope"] = {{"frequencies", capture.layers[i].rope_frequencies}};
    }
    layers.push_back(std::move(layer));
  }
  const ordered_json metadata{
      {"version", kVersion},
      {"model", capture.shape.name},
      {"layer_count", capture.shape.layer_count},
      {"context", capture.shape.context},
      {"config", capture.config.empty() ? ordered_json() : ordered_json::parse(capture.config)},
      {"layers", layers}};
  return metadata.dump(-1, ' ', false, ordered_json::error_handler_t::replace);
}

}  // namespace kvlens
