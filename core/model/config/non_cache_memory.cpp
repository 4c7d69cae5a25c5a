#include "core/model/config/non_cache_memory.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/model/config/sized_recurrence.h"
#include "core/model/config/weight_matrices.h"

namespace kvlens {
namespace {

int64_t whole(double bytes) {
  return static_cast<int64_t>(std::min<double>(bytes, kMostWeightBytes));
}

/// Of an unknown type, only SwiGLU with no sign of experts tells how many matrices an MLP has.
bool has_known_mlp(const TextConfig& config) {
  if (!config.family->model_type.empty()) return true;
  const Json own = config.wrapper != nullptr ? config.file["text_config"] : config.file;
  return own["hidden_act"].text("") == "silu" && config["intermediate_size"].is_set() &&
         std::ranges::none_of(config.settings.members(), [](const auto& member) {
           return member.second.is_on() && (member.first.find("expert") != std::string::npos ||
                                            member.first.find("moe") != std::string::npos);
         });
}

void add_weights(const TextConfig& config, const ModelShape& shape, NonCacheMemory& non_cache) {
  const std::optional<WeightFormats> formats = WeightFormats::of(config);
  if (!formats || !has_known_mlp(config)) return;
  const ModelMatrices model(config, shape);
  const auto bytes_of = [&](const WeightMatrices& matrices, int layer) {
    double bytes = 0;
    for (const WeightMatrix& matrix : matrices) {
      if (matrix.weights == 0) continue;
      const std::string module =
          fmt::format("{}.{}.{}", config.architecture().names.layers, layer, matrix.module);
      bytes +=
          matrix.weights *
          (matrix.module.empty() ? kPlainBytes : formats->bytes_per_weight(module, matrix.role));
    }
    return bytes;
  };

  const double head =
      static_cast<double>(config.hidden()) * static_cast<double>(config.vocabulary());
  double bytes = model.outer_weights() * kPlainBytes;
  if (!config.ties_embeddings())
    bytes += head * formats->bytes_per_weight(config.architecture().names.head, WeightRole::head);
  // Times are known only where every layer is a cache of its own and an MLP.
  bool is_dense = formats->is_plain() && shape.uncached_layers == 0;
  double layer_weights = 0;
  for (const LayerIndex layer : shape.layer_indices()) {
    const WeightMatrices matrices = model.of_layer(layer);
    bytes += bytes_of(matrices, to_int(layer));
    for (const WeightMatrix& matrix : matrices) {
      layer_weights += matrix.weights;
      is_dense = is_dense && matrix.role != WeightRole::expert;
    }
  }
  non_cache.weight_bytes = whole(bytes);
  if (is_dense) non_cache.dense = {config.hidden(), whole(layer_weights), whole(head)};
  non_cache.draft_weight_bytes =
      whole(non_cache.draft_layers * bytes_of(model.of_draft_layer(), shape.layer_count));
}

}  // namespace

NonCacheMemory read_non_cache_memory(const TextConfig& config, const ModelShape& shape) {
  NonCacheMemory non_cache;
  if (shape.is_hybrid) {
    const SizedRecurrence mixer = sized_recurrence(config);
    non_cache.state = mixer.state;
    non_cache.state_bytes = std::ssize(shape.recurrent_layers) * mixer.state_bytes;
  }
  for (const char* key : {"num_nextn_predict_layers", "mtp_num_hidden_layers", "num_mtp_layers"}) {
    if (config[key].is_set()) non_cache.draft_layers = static_cast<int>(config[key].integer(0, 64));
  }
  try {
    add_weights(config, shape, non_cache);
  } catch (const InputError&) {  // a config may say enough for the cache, and not for the weights
    non_cache.weight_bytes.reset();
  }
  return non_cache;
}

}  // namespace kvlens
