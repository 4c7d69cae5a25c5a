#include "core/model/capture/capture_file.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <fstream>
#include <numeric>

#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/parallel.h"
#include "core/base/text.h"
#include "core/model/capture/capture_metadata.h"
#include "core/model/capture/study_parts.h"
#include "core/model/gguf/gguf_file.h"

namespace kvlens {
namespace {

using LayerTensors = std::map<std::string, StoredTensor>;  // by the last part of the name

std::map<LayerIndex, LayerTensors> group_by_layer(const Safetensors& file,
                                                  const std::string& origin) {
  constexpr std::string_view kPrefix = "layers.";
  std::map<LayerIndex, LayerTensors> layers;
  for (const auto& [name, tensor] : file.tensors) {
    if (!name.starts_with(kPrefix)) continue;
    const size_t dot = std::min(name.find('.', kPrefix.size()), name.size() - 1);
    const auto index = parse_integer(name.substr(kPrefix.size(), dot - kPrefix.size()));
    const std::string part = name.substr(dot + 1);
    if (!index || *index < 0 || *index >= kMaxLayers ||
        (part != "key" && part != "value" && part != "query" && part != "sinks")) {
      tensor.fail(fmt::format("expected layers.N.key, .value, .query or .sinks, with N below {}",
                              kMaxLayers));
    }
    if (!layers[static_cast<LayerIndex>(*index)].emplace(part, tensor).second) {
      tensor.fail("this is a duplicate: the file has the same layer's tensor under another name");
    }
  }
  if (layers.empty() && file.metadata.contains(kStudyVersionKey))
    throw InputError("{}: this study has only results, and no keys or values", origin);
  if (layers.empty()) {
    throw InputError(
        "{}: not a capture: it has no tensor named layers.N.key; to open a model, give its folder",
        origin);
  }
  return layers;
}

/// Finds an exponent of all ones. The loop has no early exit, so that it vectorises.
template <typename Word>
bool any_non_finite(const TensorView& head, Word exponent) {
  const auto* words = static_cast<const Word*>(head.data);
  const int64_t count = head.extent.elements();
  Word found = 0;
  for (int64_t i = 0; i < count; ++i) found |= static_cast<Word>((words[i] & exponent) == exponent);
  return found != 0;
}

void check_finite(const TensorView& tensor, const StoredTensor& stored) {
  std::vector<char> faulty(tensor.extent.heads);
  parallel_for(tensor.extent.heads, [&](int64_t head) {
    faulty[head] = static_cast<char>(
        tensor.dtype == DType::float32
            ? any_non_finite(tensor.head(head), kExponentBits)
            : any_non_finite<uint16_t>(tensor.head(head),
                                       tensor.dtype == DType::float16 ? 0x7C00 : 0x7F80));
  });
  const int64_t head = std::ranges::find(faulty, 1) - faulty.begin();
  for (int64_t token = 0; head < tensor.extent.heads; ++token) {
    for (int64_t channel = 0; channel < tensor.extent.dim; ++channel) {
      const float value = tensor.at(head, token, channel);
      if (std::isfinite(value)) continue;
      stored.fail(fmt::format("{} at head {}, token {}, channel {}",
                              std::isnan(value) ? "NaN" : "infinity", head, token, channel));
    }
  }
}

Tensor float_tensor(const StoredTensor& stored, Extent extent) {
  const DType dtype = stored.float_type();
  const SharedBytes data = stored.data();
  // Views have one pointer type for inputs and outputs; nothing writes to a capture.
  Tensor tensor{TensorView::dense(const_cast<char*>(data.bytes.data()), dtype, extent),
                data.storage};
  check_finite(tensor, stored);
  return tensor;
}

std::vector<int64_t> integer_list(const StoredTensor& stored) {
  if (stored.type != "I64" || stored.shape.size() != 1) {
    stored.fail(fmt::format("expected a list of I64, found {} of shape {}", stored.type,
                            shape_text(stored.shape)));
  }
  std::vector<int64_t> values(stored.shape[0]);
  stored.data().bytes.copy(reinterpret_cast<char*>(values.data()), stored.size);
  return values;
}

CapturedLayer read_layer(LayerIndex index, const LayerTensors& tensors, bool is_mla) {
  CapturedLayer layer;
  for (const Side side : kSides) {
    const auto found = tensors.find(std::string(name_of(side)));
    if (found == tensors.end()) {
      tensors.begin()->second.fail(fmt::format("layers.{}.{} is missing", index, name_of(side)));
    }
    layer.cache[side] = head_tensor(found->second);
  }
  const auto mismatch = [&](const char* part, std::string_view need) {
    tensors.at(part).fail(fmt::format("its shape is {} and the key's is {}; {}",
                                      shape_text(tensors.at(part).shape),
                                      shape_text(tensors.at("key").shape), need));
  };
  const Extent keys = layer.cache.key.extent;
  if (layer.cache.value.extent != Extent{keys.heads, keys.tokens, layer.cache.value.extent.dim}) {
    mismatch("value", "both must have the same number of heads and tokens");
  }
  if (!tensors.contains("query")) return layer;

  layer.queries = head_tensor(tensors.at("query"));
  const Extent queries = layer.queries.extent;
  if (is_mla && queries.dim != keys.dim + layer.cache.value.extent.dim)
    mismatch("query", "with MLA, its dim must be the sum of the key's and the value's");
  if (queries.heads % keys.heads != 0 || (!is_mla && queries.dim != keys.dim)) {
    mismatch("query", "it must have the key's dim, and a multiple of the key's heads");
  }
  if (const auto sinks = tensors.find("sinks"); sinks != tensors.end()) {
    if (sinks->second.shape != std::vector{queries.heads}) {
      mismatch("sinks", "it must have one number for each query head");
    }
    const Tensor values = float_tensor(sinks->second, {queries.heads, 1, 1});
    for (int64_t head = 0; head < queries.heads; ++head)
      layer.sinks.push_back(values.at(head, 0, 0));
  }
  return layer;
}

void place_queries(CapturedLayer& layer, const StoredTensor& queries, const Safetensors& file) {
  const int64_t count = layer.queries.extent.tokens;
  const auto given = file.tensors.find("query_positions");
  if (given == file.tensors.end()) {
    if (count > layer.tokens()) {
      queries.fail(fmt::format("it has {} queries, but the layer has only {} tokens", count,
                               layer.tokens()));
    }
    layer.query_positions.resize(count);
    std::iota(layer.query_positions.begin(), layer.query_positions.end(), layer.tokens() - count);
    return;
  }
  layer.query_positions = integer_list(given->second);
  if (std::ssize(layer.query_positions) != count) {
    given->second.fail(fmt::format("it has {} positions, but {} has {} queries",
                                   layer.query_positions.size(), queries.name, count));
  }
  const TokenRange held{layer.first_token, layer.first_token + layer.tokens()};
  for (int64_t& position : layer.query_positions) {
    if (!held.contains(position)) {
      given->second.fail(fmt::format("position {} is outside tokens {} to {}, which {} attends to",
                                     position, held.begin, held.end - 1, queries.name));
    }
    position -= layer.first_token;
  }
}

std::string output_moment_name(LayerIndex index) { return fmt::format("output_moments.{}", index); }

void add_output_moment(CapturedLayer& layer, LayerIndex index, const Safetensors& file) {
  const auto stored = file.tensors.find(output_moment_name(index));
  if (stored == file.tensors.end()) return;
  const auto [heads, tokens, dim] = layer.cache.value.extent;
  layer.output_moment = head_tensor(stored->second);
  if (layer.output_moment.extent != Extent{heads, dim, dim})
    stored->second.fail(
        fmt::format("expected the shape [{}, {}, {}], from the layer's values", heads, dim, dim));
}

/// What a layer is taken to be when no metadata says otherwise.
LayerShape default_shape(LayerIndex index, const CapturedLayer& layer) {
  const Extent keys = layer.cache.key.extent;
  return {.index = index,
          .module_name = default_module_name(index),
          .heads = static_cast<int>(layer.queries ? layer.queries.extent.heads : keys.heads),
          .kv_heads = static_cast<int>(keys.heads),
          .dim = {static_cast<int>(keys.dim), static_cast<int>(layer.cache.value.extent.dim)},
          .attention = {.scale = static_cast<float>(1 / std::sqrt(keys.dim)),
                        .window = layer.first_token > 0 ? keys.tokens : 0},
          .has_sinks = !layer.sinks.empty()};
}

/// Every `step`-th query of each head, from the `first` on.
TensorView strided_queries(TensorView queries, int64_t first, int64_t step) {
  queries = queries.tokens(first, queries.extent.tokens / step);
  queries.token_stride *= step;
  return queries;
}

void copy_queries(const TensorView& from, const TensorView& to) {
  for (int64_t head = 0; head < from.extent.heads; ++head) {
    for (int64_t query = 0; query < from.extent.tokens; ++query)
      std::memcpy(to.vector(head, query), from.vector(head, query),
                  from.extent.dim * size_of(from.dtype));
  }
}

/// Takes the readers' queries out of `unclaimed`, and puts them between the layer's own.
void add_readers_queries(CapturedLayer& layer, const LayerShape& shape, const LayerTensors& own,
                         std::map<LayerIndex, StoredTensor>& unclaimed) {
  if (shape.readers.empty() || !layer.queries) return;
  const StoredTensor& model = own.at("query");
  std::vector<Tensor> parts{layer.queries};
  for (const CacheReader& reader : shape.readers) {
    const auto stored = unclaimed.extract(reader.index);
    if (stored.empty()) {
      model.fail(fmt::format("layer {} reads this layer's cache, but layers.{}.query is missing",
                             reader.index, reader.index));
    }
    if (stored.mapped().shape != model.shape || stored.mapped().type != model.type) {
      stored.mapped().fail(fmt::format("expected {} of shape {}, like {}, whose cache it reads",
                                       model.type, shape_text(model.shape), model.name));
    }
    parts.push_back(head_tensor(stored.mapped()));
  }
  const int64_t count = std::ssize(parts);
  Extent extent = layer.queries.extent;
  extent.tokens *= count;
  layer.queries = host_tensor(layer.queries.dtype, extent);
  for (int64_t i = 0; i < count; ++i)
    copy_queries(parts[i], strided_queries(layer.queries, i, count));
  std::vector<int64_t> positions;
  for (const int64_t position : layer.query_positions)
    positions.insert(positions.end(), count, position);
  layer.query_positions = std::move(positions);
}

/// Moves out the layers that have only queries, which are those that read another's cache.
std::map<LayerIndex, StoredTensor> take_lone_queries(std::map<LayerIndex, LayerTensors>& layers) {
  std::map<LayerIndex, StoredTensor> queries;
  // The first layer has no earlier one to read.
  for (auto layer = std::next(layers.begin()); layer != layers.end();) {
    const bool is_lone = layer->second.size() == 1 && layer->second.contains("query");
    if (is_lone) queries.emplace(layer->first, layer->second.at("query"));
    layer = is_lone ? layers.erase(layer) : std::next(layer);
  }
  return queries;
}

template <typename Number>
StoredTensor stored_list(DType dtype, std::vector<Number> values) {
  const auto owner = std::make_shared<std::vector<Number>>(std::move(values));
  const std::string_view bytes(reinterpret_cast<const char*>(owner->data()),
                               owner->size() * sizeof(Number));
  return stored_tensor(dtype, {std::ssize(*owner)}, {bytes, owner});
}

/// A tensor for each layer that reads the cache, and each position once.
void store_queries(const CapturedLayer& layer, const LayerShape& shape, const Tensor& on_host,
                   Tensors& tensors) {
  const int64_t count = std::ssize(shape.readers) + 1;
  for (int64_t i = 0; i < count; ++i) {
    const TensorView part = strided_queries(on_host, i, count);
    const Tensor dense = host_tensor(part.dtype, part.extent);
    copy_queries(part, dense);
    const LayerIndex index = i == 0 ? shape.index : shape.readers[i - 1].index;
    tensors[fmt::format("layers.{}.query", index)] = stored_tensor(dense);
  }
  std::vector<int64_t> positions;
  for (size_t i = 0; i < layer.query_positions.size(); i += count)
    positions.push_back(layer.first_token + layer.query_positions[i]);
  tensors["query_positions"] = stored_list(DType::int64, std::move(positions));
}

bool has_capture_ending(const std::filesystem::path& path) {
  return ending_of(path) == ".safetensors" || ending_of(path) == ".kvstudy";
}

}  // namespace

Tensor head_tensor(const StoredTensor& stored) {
  const std::vector<int64_t>& shape = stored.shape;
  if (shape.size() != 3) {
    stored.fail(fmt::format("its shape is {}; expected [heads, tokens, dim]{}", shape_text(shape),
                            shape.size() == 4 ? ", with no batch axis" : ""));
  }
  if (std::ranges::min(shape) < 1 || shape[0] > kMaxHeads || shape[1] > kMaxTokens ||
      shape[2] > kMaxHeadDim) {
    stored.fail(
        fmt::format("its shape is {}; each size must be at least 1, and the largest supported "
                    "shape is [{}, {}, {}]",
                    shape_text(shape), kMaxHeads, kMaxTokens, kMaxHeadDim));
  }
  return float_tensor(stored, {shape[0], shape[1], shape[2]});
}

bool is_capture_file(const std::filesystem::path& path) {
  std::error_code ignored;
  return has_capture_ending(path) ||
         (std::filesystem::is_regular_file(path, ignored) && ending_of(path) != ".json" &&
          ending_of(path) != ".gguf" && !is_gguf(path));
}

bool looks_like_capture(const std::filesystem::path& path) {
  if (has_capture_ending(path)) return true;
  // The header's length comes first, and its high bytes are zeros, which no text holds.
  std::array<char, sizeof(uint64_t)> length{};
  return is_capture_file(path) &&
         std::ifstream(path, std::ios::binary).read(length.data(), length.size()) &&
         std::string_view(length.data(), length.size()).ends_with(std::string(4, '\0'));
}

Capture capture_in(const Safetensors& content, const std::string& origin,
                   const Progress& progress) {
  const auto metadata_text = content.metadata.find(kCaptureMetadataKey);
  const Json metadata =
      Json::parse(metadata_text == content.metadata.end() ? "{}" : metadata_text->second,
                  fmt::format("{}: metadata '{}'", origin, kCaptureMetadataKey));
  check_capture_version(metadata);

  std::map<LayerIndex, LayerTensors> stored = group_by_layer(content, origin);
  std::map<LayerIndex, StoredTensor> unclaimed = take_lone_queries(stored);
  const std::set<LayerIndex> latent = mla_layers(metadata);
  Capture capture;
  for (const auto& [index, tensors] : stored) {
    progress.step("Reading the capture", std::ssize(capture.layers), std::ssize(stored));
    capture.layers.push_back(read_layer(index, tensors, latent.contains(index)));
    capture.tokens = std::max(capture.tokens, capture.layers.back().tokens());
  }
  capture.shape = {
      std::filesystem::path(origin).stem(), to_int(stored.rbegin()->first) + 1, capture.tokens, {}};
  for (const auto& [index, tensors] : stored) {
    CapturedLayer& layer = capture.layers[capture.shape.layers.end_index()];
    layer.first_token = capture.tokens - layer.tokens();
    if (layer.queries) place_queries(layer, tensors.at("query"), content);
    add_output_moment(layer, index, content);
    capture.shape.layers.push_back(default_shape(index, layer));
  }
  if (const auto ids = content.tensors.find("token_ids"); ids != content.tensors.end()) {
    capture.token_ids = integer_list(ids->second);
    if (std::ssize(capture.token_ids) != capture.tokens) {
      ids->second.fail(fmt::format("it has {} ids, but the capture has {} tokens",
                                   capture.token_ids.size(), capture.tokens));
    }
  }
  apply_capture_metadata(metadata, capture);
  for (const CacheSlot slot : capture.layers.indices()) {
    const LayerShape& shape = capture.shape.layers[slot];
    add_readers_queries(capture.layers[slot], shape, stored.at(shape.index), unclaimed);
  }
  if (!unclaimed.empty()) {
    const auto& [index, queries] = *unclaimed.begin();
    queries.fail(fmt::format(
        "layers.{}.key is missing, and no layer with queries lists this one among its readers",
        index));
  }
  return capture;
}

Capture read_capture(const SharedBytes& file, const std::string& origin, const Progress& progress) {
  return capture_in(read_safetensors(file, origin), origin, progress);
}

Capture read_capture(const std::filesystem::path& path, const Progress& progress) {
  return read_capture(map_file(path), path.string(), progress);
}

Safetensors stored_capture(const Capture& capture, Backend& backend, const Progress& progress) {
  Safetensors content;
  content.metadata[kCaptureMetadataKey] = capture_metadata(capture);
  if (!capture.token_ids.empty()) {
    content.tensors["token_ids"] = stored_list(DType::int64, capture.token_ids);
  }
  for (const CacheSlot slot : capture.layers.indices()) {
    progress.step("Saving");
    const CapturedLayer& layer = capture.layers[slot];
    const std::string prefix = fmt::format("layers.{}.", capture.shape.layers[slot].index);
    content.tensors[prefix + "key"] = stored_tensor(backend.to_host(layer.cache.key));
    content.tensors[prefix + "value"] = stored_tensor(backend.to_host(layer.cache.value));
    if (layer.output_moment)
      content.tensors[output_moment_name(capture.shape.layers[slot].index)] =
          stored_tensor(layer.output_moment);
    if (!layer.queries) continue;
    store_queries(layer, capture.shape.layers[slot], backend.to_host(layer.queries),
                  content.tensors);
    if (!layer.sinks.empty()) {
      content.tensors[prefix + "sinks"] = stored_list(DType::float32, layer.sinks);
    }
  }
  return content;
}

FileKind capture_kind() {
  return {"a capture", [](const std::filesystem::path& path) {
            const Safetensors content = read_safetensors(path);
            return !content.metadata.contains(kStudyVersionKey) &&
                   !group_by_layer(content, path.string()).empty();
          }};
}

void write_capture(const Output& output, const Capture& capture, Backend& backend,
                   const Progress& progress) {
  write_safetensors(output, stored_capture(capture, backend, progress), progress);
}

}  // namespace kvlens
