#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/capture/safetensors.h"
#include "core/model/config.h"

namespace kvlens {

constexpr const char* kWeightsFile = "model.safetensors";
constexpr const char* kShardIndexFile = "model.safetensors.index.json";

/// The safetensors files of a model folder: the one file, or the shards that its index names.
/// Shards need not exist yet.
std::vector<std::string> weight_files(const std::filesystem::path& folder);

/// A norm or a linear map.
struct Affine {
  StoredTensor weight;
  std::optional<StoredTensor> bias;
};

struct LayerWeights {
  Affine attention_norm;
  std::vector<Affine> query_key_value;  ///< three maps, or one that yields all three
  std::optional<Affine> query_norm;
  std::optional<Affine> key_norm;
  Affine attention_output;
  Affine mlp_norm;
  std::optional<Affine> mlp_gate;
  Affine mlp_up;
  Affine mlp_down;

  /// Of the linear maps, which are nearly all.
  int64_t parameters() const;
};

/// What turns the last hidden states into logits.
struct HeadWeights {
  Affine norm;
  Affine output;  ///< [vocabulary, hidden] in every family
};

/// A capture ends with the last layer, so it takes a checkpoint that has no head.
enum class Reach { cache, logits };

/// A model's tensors, mapped but not yet read, each checked against the config.
struct Checkpoint {
  StoredTensor token_embedding;
  std::optional<StoredTensor> position_embedding;
  std::vector<LayerWeights> layers;
  std::optional<HeadWeights> head{};  ///< with `Reach::logits`
};

Checkpoint open_checkpoint(const std::filesystem::path& folder, const DecoderConfig& config,
                           Reach reach = Reach::cache);

}  // namespace kvlens
