#include "core/model/weights/weight_facts.h"

#include <algorithm>

#include "core/model/config/non_cache_memory.h"
#include "core/model/gguf/gguf_model.h"
#include "core/model/weights/checkpoint_scales.h"

namespace kvlens {
namespace {

/// Layers for multi-token prediction follow the model's own, or have a module to themselves.
class DraftNames {
 public:
  DraftNames(const ModelShape& shape, int draft_layers) {
    for (int layer = shape.layer_count; layer < shape.layer_count + draft_layers; ++layer) {
      for (const char* root : {"model", "model.language_model", "language_model.model"})
        prefixes_.push_back(fmt::format("{}.layers.{}.", root, layer));
    }
  }

  bool contains(const std::string& name) const {
    return std::ranges::any_of(prefixes_,
                               [&](const std::string& prefix) { return name.starts_with(prefix); });
  }

 private:
  std::vector<std::string> prefixes_{"mtp.", "model.mtp"};
};

void read_size(const Tensors& tensors, const ModelShape& shape, bool ties_embeddings,
               NonCacheMemory& non_cache) {
  const DraftNames drafts(shape, non_cache.draft_layers);
  int64_t own = 0;
  int64_t draft = 0;
  for (const auto& [name, tensor] : tensors) {
    if (is_attention_extra(name) || (ties_embeddings && name.ends_with("lm_head.weight"))) continue;
    // Engines serve float32 weights in 16 bits.
    const bool is_narrowed = tensor.type == "F32" && name.find("scale") == std::string::npos;
    (drafts.contains(name) ? draft : own) +=
        static_cast<int64_t>(is_narrowed ? tensor.size / 2 : tensor.size);
  }
  non_cache.weight_bytes = own;
  if (draft > 0) non_cache.draft_weight_bytes = draft;
  non_cache.is_read = true;
}

void read_size(const Json& index, const ModelShape& shape, NonCacheMemory& non_cache) {
  int64_t bytes = index["metadata"]["total_size"].integer(0, kMostWeightBytes, 0);
  const bool is_quantized = !shape.checkpoint.quant_method.empty();
  if (shape.checkpoint.dtype == "float32" && !is_quantized) bytes /= 2;
  const DraftNames drafts(shape, non_cache.draft_layers);
  if (std::ranges::any_of(index["weight_map"].members(),
                          [&](const auto& entry) { return drafts.contains(entry.first); }))
    bytes -= non_cache.draft_weight_bytes;
  // Some quantized checkpoints, such as DeepSeek-V3's, give the size that they had in 16 bits.
  const bool is_stale = is_quantized && 2 * bytes > 3 * non_cache.weight_bytes.value_or(bytes);
  if (bytes <= 0 || is_stale) return;
  non_cache.weight_bytes = bytes;
  non_cache.is_read = true;
}

void read_gguf_facts(const GgufFile& file, ModelShape& shape, NonCacheMemory& non_cache) {
  shape.gguf = file.quantization();
  non_cache.weight_bytes.reset();
  if (file.tensors.empty() || file.lacks_splits) return;
  const GgufBytes bytes = gguf_bytes(file, shape.layer_count);
  non_cache.weight_bytes = std::min(bytes.model, kMostWeightBytes);
  non_cache.host_weight_bytes = std::min(bytes.on_host, kMostWeightBytes);
  non_cache.draft_weight_bytes = std::min(bytes.draft, kMostWeightBytes);
  non_cache.is_read = true;
  if (!file.weights_problem.empty()) return;
  shape.weights_id = weights_id_of(file.tensors);
  shape.checkpoint.scales = read_declared_scales(gguf_kv_scales(file, shape), shape);
}

}  // namespace

ModelShape with_weight_facts(ModelShape shape, const Json& config,
                             const std::filesystem::path& weights) {
  NonCacheMemory non_cache;
  if (shape.non_cache) non_cache = *shape.non_cache;
  if (is_gguf(weights)) {
    read_gguf_facts(read_gguf(weights), shape, non_cache);
  } else if (has_weights(weights)) {
    Tensors tensors = read_weights(weights);
    shape.checkpoint.scales = read_declared_scales(tensors, shape);
    read_size(tensors, shape, TextConfig(config).ties_embeddings(), non_cache);
    shape.weights_id = weights_id_of(std::move(tensors));
  } else if (std::filesystem::exists(weights / kShardIndexFile)) {
    read_size(Json::read(weights / kShardIndexFile), shape, non_cache);
  }
  shape.non_cache = non_cache;
  return shape;
}

}  // namespace kvlens
