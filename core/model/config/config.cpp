#include "core/model/config/config.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/model/config/kv_quantization.h"
#include "core/model/config/layer_shape.h"
#include "core/model/config/non_cache_memory.h"
#include "core/model/config/rope.h"
#include "core/model/config/sized_recurrence.h"
#include "core/runtime/codec/codec.h"

namespace kvlens {
namespace {

/// Each of these changes what the cache holds.
void refuse_other_layouts(const TextConfig& config) {
  const Heads heads = config.family->heads;
  const LayerPattern pattern = config.family->layer_pattern;
  const bool is_mimo = heads == Heads::more_if_sliding;
  const bool is_latent = heads == Heads::latent || heads == Heads::indexed_latent;
  const bool slides = pattern == LayerPattern::all_slide || pattern == LayerPattern::most_slide ||
                      pattern == LayerPattern::all_slide_if_used ||
                      pattern == LayerPattern::later_ones_slide ||
                      pattern == LayerPattern::listed_slide || pattern == LayerPattern::listed;
  if (config.family->model_type.empty()) return;  // all of its keys have been checked
  for (const auto& [key, is_understood] :
       {std::pair{"add_cross_attention", false},
        {"cross_attention_layers", false},
        {"is_encoder_decoder", false},
        {"num_kv_shared_layers", config.family->shares_caches},
        {"index_topk", heads == Heads::indexed_latent || heads == Heads::compressed},
        // MiMo's config repeats its window there.
        {"attention_chunk_size", pattern == LayerPattern::most_chunked || is_mimo},
        {"kv_lora_rank", is_latent},
        {"v_head_dim", is_latent || is_mimo},
        {"per_layer_config",
         heads == Heads::wider_if_full || heads == Heads::more_queries_if_sliding},
        {"sliding_window", slides},
        {"sliding_window_pattern", pattern == LayerPattern::most_slide},
        {"full_attention_interval", pattern == LayerPattern::most_recur}}) {
    if (!is_understood) refuse_if_on(config[key]);
  }
}

/// Each of Gemma 4's last layers reads the last cache of its own kind.
void add_reader(const TextConfig& config, const LayerShape& reader, ModelShape& shape) {
  auto& layers = shape.layers.items();
  const auto owner = std::find_if(layers.rbegin(), layers.rend(), [&](const LayerShape& layer) {
    return layer.attention.window == reader.attention.window;
  });
  if (owner == layers.rend() || owner->heads != reader.heads ||
      owner->kv_heads != reader.kv_heads || owner->dim != reader.dim) {
    config["num_kv_shared_layers"].fail(fmt::format(
        "layer {} has no earlier layer of its kind whose cache it could share", reader.index));
  }
  owner->readers.push_back({reader.index, reader.module_name});
}

void add_layers(const TextConfig& config, ModelShape& shape) {
  const ByLayer<LayerKind> kinds = layer_kinds(config);
  const int64_t sharing = config["num_kv_shared_layers"].integer(0, shape.layer_count - 1, 0);
  for (const LayerIndex index : shape.layer_indices()) {
    if (kinds[index] == LayerKind::recurrent) shape.recurrent_layers.push_back(index);
    if (!attends(kinds[index])) continue;
    LayerShape layer = read_layer_shape(config, index, kinds[index]);
    if (to_int(index) < shape.layer_count - sharing) {
      shape.layers.push_back(std::move(layer));
    } else {
      add_reader(config, layer, shape);
    }
  }
  if (shape.layers.empty()) config.file.fail("no layer of this model has a KV cache");
  shape.uncached_layers = shape.layer_count - static_cast<int>(shape.layers.size());
  shape.is_hybrid = !shape.recurrent_layers.empty();
  if (shape.is_hybrid) shape.recurrence = sized_recurrence(config).name;
}

}  // namespace

KvScheme kv_scheme_of(const Json& file) {
  try {
    const std::optional<Codec> codec = declared_kv_codec(file);
    return codec ? kv_scheme_of(*codec) : KvScheme::none;
  } catch (const InputError&) {  // the cache's shape is known all the same
    return KvScheme::other;
  }
}

CheckpointTraits checkpoint_traits_of(const Json& file) {
  CheckpointTraits traits;
  for (const Json& part : {file["text_config"], file}) {
    for (const char* key : {"torch_dtype", "dtype"}) {
      if (part[key].is_text()) traits.dtype = replace_all(part[key].text(), "torch.", "");
    }
  }
  try {
    traits.quant_method = quant_method_of(quantization_of(file));
  } catch (const InputError&) {  // as in `kv_scheme_of`
    traits.quant_method = "unknown";
  }
  return traits;
}

ModelShape read_model_shape(const Json& file, std::string name) {
  const TextConfig config(file);
  refuse_other_layouts(config);
  ModelShape shape{.name = std::move(name),
                   .layer_count = config.layer_count(),
                   .context = longest_context(config),
                   .layers = {},
                   .type = config.model_type(),
                   .kv_scheme = kv_scheme_of(file),
                   .checkpoint = checkpoint_traits_of(file),
                   .is_assumed = config.is_assumed()};
  add_layers(config, shape);
  shape.non_cache = read_non_cache_memory(config, shape);
  return shape;
}

}  // namespace kvlens
