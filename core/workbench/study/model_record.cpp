// How a study holds its model's shape, and which model read which text.

#include "core/model/capture/capture_metadata.h"
#include "core/model/capture/saved_shape.h"
#include "core/model/config/non_cache_memory.h"
#include "core/workbench/study/archive.h"

namespace kvlens {
namespace {

void record_module(const Archive& a, LayerIndex& index, std::string& name) {
  a["index"].whole(index, 0, kMaxLayers - 1);
  a["module"].text(name);
  a["module"].require(name.size() <= kLongestModuleName, "a shorter name");
}

void record_layer_shape(const Archive& a, LayerShape& layer) {
  record_module(a, layer.index, layer.module_name);
  a["heads"].whole(layer.heads, 1, kMaxHeads);
  a["kv_heads"].whole(layer.kv_heads, 1, kMaxHeads);
  a["kv_heads"].require(layer.heads % layer.kv_heads == 0, "a number that divides the heads");
  a["key_dim"].whole(layer.dim.key, 1, kMaxHeadDim);
  a["value_dim"].whole(layer.dim.value, 1, kMaxHeadDim);
  a["scale"].real(layer.attention.scale);
  a["window"].whole(layer.attention.window, 0, kMaxTokens);
  a["chunked"].flag(layer.attention.is_chunked);
  a["window"].require(!layer.attention.is_chunked || layer.attention.window > 0, "a chunk's size");
  a["cap"].real(layer.attention.cap);
  a.require(std::isfinite(layer.attention.scale + layer.attention.cap), "a finite scale and cap");
  a["sinks"].flag(layer.has_sinks);
  a["mla"].maybe(layer.mla, [](const Archive& item, MlaHeadDims& expansion) {
    item["key_dim"].whole(expansion.key, 0, kMaxHeadDim);
    item["value_dim"].whole(expansion.value, 0, kMaxHeadDim);
  });
  a["sparse"].maybe(layer.sparse, [](const Archive& item, SparseCache& sparse) {
    item["indexer_dim"].whole(sparse.indexer_dim, 0, kMaxHeadDim);
    item["top_k"].whole(sparse.top_k, 0, kMaxTokens);
    item["compress_ratio"].whole(sparse.compress_ratio, 0, kMaxTokens);
  });
  if (!a["readers"].is_present()) return;
  a["readers"].list(layer.readers, 0, kMaxLayers, [](const Archive& item, CacheReader& reader) {
    record_module(item, reader.index, reader.module_name);
  });
}

void record_recurrence(const Archive& a, Capture& outline) {
  ModelShape& shape = outline.shape;
  if (a["recurrent_layers"].is_present()) {
    a["recurrent_layers"].list(
        shape.recurrent_layers, 0, kMaxLayers,
        [](const Archive& item, LayerIndex& index) { item.whole(index, 0, kMaxLayers - 1); });
    a["recurrence"].text(shape.recurrence);
  } else if (shape.is_hybrid && !outline.config.empty()) {
    if (const auto whole = shape_in(Json::parse(outline.config, "the study's config")))
      add_recurrence(*whole, shape);
  }
  const std::optional<std::string> problem = layer_list_problem(shape);
  a.require(!problem, "layers that fit together: " + problem.value_or(""));
}

void record_checkpoint(const Archive& a, CheckpointTraits& checkpoint) {
  const auto record_scales = [](const Archive& item, std::vector<float>& scales) {
    item.list(scales, 0, kMaxHeads, [](const Archive& one, float& scale) { one.real(scale); });
  };
  a["dtype"].text(checkpoint.dtype);
  a["quant_method"].text(checkpoint.quant_method);
  a["scales"].map(checkpoint.scales,
                  [&](const Archive& item, LayerIndex& layer, DeclaredScales& scales) {
                    item["layer"].whole(layer, 0, kMaxLayers - 1);
                    for (const Side side : kSides)
                      record_scales(item[std::string(name_of(side))], scales.cache[side]);
                    record_scales(item["query"], scales.queries);
                  });
}

/// The first file's content is `text`, which is all that a study of 0.1.0 has.
void record_texts(const Archive& a, Origin& origin) {
  ModelRequest& request = origin.request;
  std::string first(request.is_built_in() ? sample_text() : "");
  if (!request.texts.empty()) first = request.texts[0].content;
  a["text"].text(first);
  if (!a["files"].is_present()) {
    if (!first.empty() && first != sample_text()) request.texts = {{origin.text_name, first}};
    return;
  }
  a["files"].list(request.texts, 0, Archive::kAny, [&](const Archive& item, TextFile& file) {
    item["name"].text(file.name);
    item["is_cut"].flag(file.is_cut);
    &file == request.texts.data() ? void(file.content = first) : item["content"].text(file.content);
  });
  a["scores_prompts"].flag(request.scores_prompts);
}

}  // namespace

void record_model(const Archive& a, Capture& outline) {
  ModelShape& shape = outline.shape;
  a["name"].text(shape.name);
  a["type"].text(shape.type);
  if (a["weights_id"].is_present()) a["weights_id"].text(shape.weights_id);
  if (a["gguf"].is_present()) a["gguf"].text(shape.gguf);
  a["assumed"].flag(shape.is_assumed);
  a["config"].text(outline.config);
  a["context"].whole(shape.context, 1, kMaxTokens);
  a["hybrid"].flag(shape.is_hybrid);
  a["kv_scheme"].choice(shape.kv_scheme, Words{"none", "fp8_tensor", "fp8_head", "other", "nvfp4"});
  if (a["checkpoint"].is_present()) record_checkpoint(a["checkpoint"], shape.checkpoint);
  int previous = -1;
  a["layers"].list(
      shape.layers.items(), 1, kMaxLayers, [&](const Archive& item, LayerShape& layer) {
        record_layer_shape(item, layer);
        item.require(to_int(layer.index) > std::exchange(previous, to_int(layer.index)),
                     "layers in ascending order");
      });
  a["layer_count"].whole(shape.layer_count, previous + 1, kMaxLayers);
  a["uncached_layers"].whole(shape.uncached_layers, 0,
                             shape.layer_count - std::ssize(shape.layers));
  record_recurrence(a, outline);
  a["bulk"].maybe(shape.non_cache, [](const Archive& item, NonCacheMemory& non_cache) {
    item["weight_bytes"].maybe(non_cache.weight_bytes, [](const Archive& size, int64_t& bytes) {
      size.whole(bytes, 0, Archive::kAny);
    });
    item["state_bytes"].whole(non_cache.state_bytes, 0, Archive::kAny);
    item["draft_layers"].whole(non_cache.draft_layers, 0, kMaxLayers);
    item["draft_weight_bytes"].whole(non_cache.draft_weight_bytes, 0, Archive::kAny);
    if (item["is_read"].is_present()) item["is_read"].flag(non_cache.is_read);
    if (item["host_weight_bytes"].is_present()) {
      item["host_weight_bytes"].whole(non_cache.host_weight_bytes, 0, kMostWeightBytes);
      item["convolution_values"].whole(non_cache.state.convolution, 0, kMostWeightBytes);
      item["matrix_values"].whole(non_cache.state.matrix, 0, kMostWeightBytes);
    }
    item["dense"].maybe(non_cache.dense, [](const Archive& sizes, DenseWeights& dense) {
      sizes["hidden"].whole(dense.hidden, 1, Archive::kAny);
      sizes["layer_parameters"].whole(dense.layer_parameters, 0, Archive::kAny);
      sizes["head_parameters"].whole(dense.head_parameters, 0, Archive::kAny);
    });
  });
  a["tokens"].whole(outline.tokens, 0, kMaxTokens);
  a["token_ids"].wholes(outline.token_ids, -Archive::kAny, Archive::kAny);
}

void record_origin(const Archive& a, Origin& origin) {
  ModelRequest& request = origin.request;
  a["model"].text(request.model);
  a["weights"].text(origin.weights);
  a["text_name"].text(origin.text_name);
  record_texts(a, origin);
  a["tokens"].maybe(request.tokens, [](const Archive& item, int64_t& tokens) {
    item.whole(tokens, 1, kMaxTokens);
  });
  DType dtype = request.dtype_or_default();
  a["dtype"].choice(dtype, kDTypeWords);
  bool is_chosen = a.is_reading() ? dtype != DType::float32 : request.dtype.has_value();
  if (a["dtype_is_chosen"].is_present()) a["dtype_is_chosen"].flag(is_chosen);
  if (is_chosen) request.dtype = dtype;
}

}  // namespace kvlens
