#pragma once

#include <optional>

#include "core/model/config/decoder_config.h"
#include "core/model/weights/layer_weights.h"
#include "core/model/weights/weight_files.h"

namespace kvlens {

/// What gives each layer an embedding of the token. Both matrices have layers × width rows or
/// columns.
struct LayerEmbeddingWeights {
  LinearWeights table;
  LinearWeights projection;  ///< of the token's usual embedding
  NormWeights norm;
};

/// What turns the last hidden states into logits.
struct HeadWeights {
  NormWeights norm;
  LinearWeights output;  ///< [vocabulary, hidden] in every family
};

/// A capture ends with the last layer, so it takes a checkpoint that has no head.
enum class ModelOutput { cache, logits };

/// A model's tensors, not yet read, each checked against the config.
struct Checkpoint {
  LinearWeights token_embedding;  ///< [vocabulary, hidden]
  std::optional<StoredTensor> position_embedding;
  std::optional<LayerEmbeddingWeights> layer_embedding;
  ByLayer<LayerWeights> layers;
  std::optional<HeadWeights> head{};  ///< with `ModelOutput::logits`
};

/// `weights` is a model's folder, or its GGUF.
Checkpoint open_checkpoint(const std::filesystem::path& weights, const DecoderConfig& config,
                           ModelOutput reach = ModelOutput::cache);

}  // namespace kvlens
