#include "core/model/capture/capture_metadata.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/base/text.h"
#include "core/model/capture/saved_shape.h"
#include "core/model/config/config.h"
#include "core/model/config/non_cache_memory.h"

namespace kvlens {
namespace {

Rope read_captured_rope(const Json& entry) {
  Rope rope{{}, entry["adjacent_pairs"].flag(false)};
  if (!entry.is_set()) return rope;
  for (const Json& frequency : entry["frequencies"].items()) {
    // A pair with a frequency of 0 does not turn.
    rope.frequencies.push_back(frequency.real() == 0 ? 0
                                                     : static_cast<float>(frequency.positive()));
  }
  return rope;
}

LayerIndex layer_index(const Json& number) {
  return static_cast<LayerIndex>(number.integer(0, kMaxLayers - 1));
}

/// None if the list is absent.
std::vector<Json> layer_entries(const Json& list) {
  if (!list.is_set()) return {};
  if (list.size() > kMaxLayers)
    list.fail(fmt::format("there are too many layers; the limit is {}", kMaxLayers));
  return list.items();
}

std::string captured_module_name(const Json& name, LayerIndex index) {
  std::string text = name.text(default_module_name(index));
  if (text.size() > kLongestModuleName)
    name.fail(fmt::format("this name is longer than the limit of {} bytes", kLongestModuleName));
  return text;
}

std::vector<CacheReader> read_readers(const Json& list) {
  std::vector<CacheReader> readers;
  for (const Json& entry : layer_entries(list)) {
    const LayerIndex index = layer_index(entry["index"]);
    readers.push_back({index, captured_module_name(entry["module"], index)});
  }
  return readers;
}

std::optional<SparseCache> read_captured_sparse(const Json& entry) {
  if (!entry.is_set()) return std::nullopt;
  const auto size = [&](const char* key, int64_t most) {
    return static_cast<int>(entry[key].integer(0, most, 0));
  };
  return SparseCache{.indexer_dim = size("indexer_dim", kMaxHeadDim),
                     .top_k = size("top_k", kMaxTokens),
                     .compress_ratio = size("compress_ratio", kMaxTokens)};
}

void apply_mla(const Json& entry, LayerShape& shape) {
  const auto size = [&](const char* key) {
    return entry.dump() == "true" ? 0 : static_cast<int>(entry[key].integer(1, kMaxHeadDim));
  };
  shape.mla = {size("key_dim"), size("value_dim")};
  if (shape.kv_heads != 1) entry.fail("an MLA layer must have exactly one KV head");
}

void apply_chunks(const Json& entry, LayerShape& shape, const CapturedLayer& layer) {
  shape.attention.is_chunked = entry["chunked"].flag(false);
  if (!shape.attention.is_chunked) return;
  // Positions are counted from the first token held, which must leave the chunks where they are.
  if (layer.first_token % entry["window"].integer(1, kMaxTokens) != 0) {
    entry["chunked"].fail(fmt::format(
        "this layer's first token is {}, but it must be the first of a chunk", layer.first_token));
  }
}

void apply_layer(const Json& entry, LayerShape& shape, CapturedLayer& layer) {
  if (entry["mla"].is_on()) {
    apply_mla(entry["mla"], shape);
    refuse_if_on(entry["cap"]);
    // No default could be right, as the expanded keys' size sets it.
    if (layer.queries) entry["scale"].positive();
  }
  for (const auto& [key, value] : entry.members()) {
    if (key == "module") {
      shape.module_name = captured_module_name(value, shape.index);
    } else if (key == "scale") {
      shape.attention.scale = static_cast<float>(value.positive(shape.attention.scale));
    } else if (key == "window") {
      shape.attention.window = value.integer(1, kMaxTokens, shape.attention.window);
    } else if (key == "cap") {
      shape.attention.cap = static_cast<float>(value.positive(0));
    } else if (key == "rope") {
      layer.rope[shape.rotated_side()] = read_captured_rope(value);
    } else if (key == "readers") {
      shape.readers = read_readers(value);
    } else if (key == "sparse") {
      shape.sparse = read_captured_sparse(value);
    } else if (key != "index" && key != "mla" && key != "chunked") {
      value.fail(
          "unknown key; the keys of a layer are index, module, scale, window, chunked, cap, rope, "
          "mla, readers and sparse");
    }
  }
  apply_chunks(entry, shape, layer);
}

void apply_layers(const Json& list, Capture& capture) {
  std::set<LayerIndex> described;
  for (const Json& entry : layer_entries(list)) {
    const LayerIndex index = layer_index(entry["index"]);
    if (!described.insert(index).second) entry["index"].fail("this layer is described twice");
    // Its tensors may have been left out.
    if (const std::optional<CacheSlot> slot = capture.shape.slot_of(index))
      apply_layer(entry, capture.shape.layers[*slot], capture.layers[*slot]);
  }
}

/// After the layers that have a cache, whose readers it counts.
void apply_uncached_layers(const Json& metadata, ModelShape& shape) {
  int fewest = shape.layer_count;
  for (const Json& number : layer_entries(metadata["recurrent_layers"])) {
    shape.recurrent_layers.push_back(layer_index(number));
    fewest = std::max(fewest, to_int(shape.recurrent_layers.back()) + 1);
  }
  for (const LayerShape& layer : shape.layers) {
    if (!layer.readers.empty()) fewest = std::max(fewest, to_int(layer.readers.back().index) + 1);
  }
  shape.recurrence = metadata["recurrence"].text("");
  shape.is_hybrid = metadata["hybrid"].flag(false) || !shape.recurrent_layers.empty();
  shape.layer_count = static_cast<int>(metadata["layer_count"].integer(fewest, kMaxLayers, fewest));
  shape.uncached_layers = static_cast<int>(metadata["uncached_layers"].integer(
      0, shape.layer_count - std::ssize(shape.layers), listed_uncached_layers(shape)));
  if (const std::optional<std::string> problem = layer_list_problem(shape)) metadata.fail(*problem);
}

void apply_config_shape(const ModelShape& whole, ModelShape& shape) {
  // An assumption tells nothing of a model that has run.
  if (whole.is_assumed && !shape.is_assumed) return;
  shape.type = whole.type;
  add_recurrence(whole, shape);
  bool has_all_readers = true;
  for (LayerShape& layer : shape.layers) {
    const std::optional<CacheSlot> slot = whole.slot_of(layer.index);
    if (!slot) continue;
    if (layer.mla && whole.layers[*slot].sparse) layer.sparse = whole.layers[*slot].sparse;
    has_all_readers &= layer.readers.size() == whole.layers[*slot].readers.size();
  }
  // With it, a reader that the capture does not list would be taken for a layer with only an MLP.
  if (has_all_readers) shape.non_cache = whole.non_cache;
}

std::vector<float> read_scales(const Json& list) {
  std::vector<float> scales;
  if (!list.is_set()) return scales;
  if (list.size() > kMaxHeads)
    list.fail(fmt::format("there are too many scales; the limit is {}", kMaxHeads));
  for (const Json& item : list.items()) {
    if (std::abs(item.real()) > std::numeric_limits<float>::max()) item.fail("this is not finite");
    scales.push_back(static_cast<float>(item.real()));
  }
  return scales;
}

/// What the model's config and weights told, beyond the cache's shape.
void apply_checkpoint(const Json& metadata, ModelShape& shape) {
  shape.kv_scheme = kv_scheme_of(metadata["config"]);
  shape.checkpoint = checkpoint_traits_of(metadata["config"]);
  const Json scales = metadata["kv_scales"];
  for (const Json& entry : scales.is_set() ? scales.items() : std::vector<Json>()) {
    shape.checkpoint.scales[layer_index(entry["index"])] = {
        {read_scales(entry["key"]), read_scales(entry["value"])}, read_scales(entry["query"])};
  }
  if (!metadata["weight_bytes"].is_set()) return;
  // With no config that tells of them, a hybrid's state and unlisted layers must stay unknown.
  if (!shape.non_cache && !shape.is_hybrid &&
      shape.uncached_layers == listed_uncached_layers(shape))
    shape.non_cache.emplace();
  if (!shape.non_cache) return;
  shape.non_cache->weight_bytes = metadata["weight_bytes"].integer(0, kMostWeightBytes);
  shape.non_cache->draft_weight_bytes = metadata["draft_weight_bytes"].integer(
      0, kMostWeightBytes, shape.non_cache->draft_weight_bytes);
  shape.non_cache->host_weight_bytes = metadata["host_weight_bytes"].integer(
      0, kMostWeightBytes, shape.non_cache->host_weight_bytes);
  shape.non_cache->is_read = true;
}

void add_checkpoint(const ModelShape& shape, nlohmann::ordered_json& metadata) {
  for (const auto& [index, scales] : shape.checkpoint.scales) {
    metadata["kv_scales"].push_back({{"index", to_int(index)},
                                     {"key", scales.cache.key},
                                     {"value", scales.cache.value},
                                     {"query", scales.queries}});
  }
  if (!shape.non_cache || !shape.non_cache->is_read) return;
  metadata["weight_bytes"] = shape.non_cache->weight_bytes.value_or(0);
  metadata["draft_weight_bytes"] = shape.non_cache->draft_weight_bytes;
  metadata["host_weight_bytes"] = shape.non_cache->host_weight_bytes;
}

nlohmann::ordered_json config_of(const Capture& capture) {
  if (capture.config.empty()) return {};
  auto config = nlohmann::ordered_json::parse(capture.config, nullptr, false);
  // Configs may hold Infinity, which is not JSON, and which only `Json` reads.
  return config.is_discarded()
             ? nlohmann::ordered_json::parse(Json::parse(capture.config, "config.json").dump())
             : config;
}

nlohmann::ordered_json layer_metadata(const LayerShape& shape, const Rope& rope) {
  using nlohmann::ordered_json;
  ordered_json layer{{"index", to_int(shape.index)},
                     {"module", shape.module_name},
                     {"scale", shape.attention.scale}};
  if (shape.attention.window > 0) layer["window"] = shape.attention.window;
  if (shape.attention.is_chunked) layer["chunked"] = true;
  if (shape.attention.cap > 0) layer["cap"] = shape.attention.cap;
  if (rope.pairs() > 0) {
    layer["rope"] = {{"frequencies", rope.frequencies}};
    if (rope.adjacent_pairs) layer["rope"]["adjacent_pairs"] = true;
  }
  if (shape.mla) {
    layer["mla"] = shape.mla->key == 0
                       ? ordered_json(true)
                       : ordered_json{{"key_dim", shape.mla->key}, {"value_dim", shape.mla->value}};
  }
  for (const CacheReader& reader : shape.readers)
    layer["readers"].push_back({{"index", to_int(reader.index)}, {"module", reader.module_name}});
  if (shape.sparse) {
    layer["sparse"] = {{"indexer_dim", shape.sparse->indexer_dim},
                       {"top_k", shape.sparse->top_k},
                       {"compress_ratio", shape.sparse->compress_ratio}};
  }
  return layer;
}

}  // namespace

std::string default_module_name(LayerIndex index) {
  return fmt::format("model.layers.{}.self_attn", index);
}

void check_capture_version(const Json& metadata) {
  const int64_t version = metadata["version"].integer(1, std::numeric_limits<int>::max(), 1);
  if (version > kNewestFormat) {
    metadata["version"].fail(
        fmt::format("this capture has format version {}, but this KV Lens reads up to version {}; "
                    "update KV Lens",
                    version, kNewestFormat));
  }
}

std::set<LayerIndex> mla_layers(const Json& metadata) {
  std::set<LayerIndex> marked;
  for (const Json& entry : layer_entries(metadata["layers"])) {
    if (entry["mla"].is_on()) marked.insert(layer_index(entry["index"]));
  }
  return marked;
}

void apply_capture_metadata(const Json& metadata, Capture& capture) {
  ModelShape& shape = capture.shape;
  shape.name = metadata["model"].text(shape.name);
  shape.weights_id = metadata["weights_id"].text("");
  shape.gguf = metadata["gguf"].text("");
  shape.is_assumed = metadata["assumed"].flag(false);
  shape.context = metadata["context"].integer(1, kMaxTokens, shape.context);
  if (metadata["config"].is_set()) capture.config = without_secrets(metadata["config"].dump());
  apply_layers(metadata["layers"], capture);
  apply_uncached_layers(metadata, shape);
  const Json text_type = metadata["config"]["text_config"]["model_type"];
  shape.type = text_type.text(metadata["config"]["model_type"].text(""));
  if (const std::optional<ModelShape> whole = shape_in(metadata["config"]))
    apply_config_shape(*whole, shape);
  apply_checkpoint(metadata, shape);
}

std::string capture_metadata(const Capture& capture) {
  using nlohmann::ordered_json;
  const ModelShape& shape = capture.shape;
  ordered_json layers = ordered_json::array();
  for (const CacheSlot slot : capture.layers.indices()) {
    const LayerShape& layer = shape.layers[slot];
    layers.push_back(layer_metadata(layer, capture.layers[slot].rope[layer.rotated_side()]));
  }
  ordered_json metadata{{"version", format_version_for(shape)},
                        {"model", shape.name},
                        {"weights_id", shape.weights_id},
                        {"layer_count", shape.layer_count},
                        {"uncached_layers", shape.uncached_layers},
                        {"hybrid", shape.is_hybrid},
                        {"context", shape.context},
                        {"config", config_of(capture)},
                        {"layers", layers}};
  for (const LayerIndex index : shape.recurrent_layers)
    metadata["recurrent_layers"].push_back(to_int(index));
  if (!shape.recurrence.empty()) metadata["recurrence"] = shape.recurrence;
  if (!shape.gguf.empty()) metadata["gguf"] = shape.gguf;
  if (shape.is_assumed) metadata["assumed"] = true;
  add_checkpoint(shape, metadata);
  return metadata.dump(-1, ' ', false, ordered_json::error_handler_t::replace);
}

}  // namespace kvlens
