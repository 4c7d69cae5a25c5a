#pragma once

#include <array>
#include <optional>
#include <vector>

#include "core/model/config/decoder_config.h"
#include "core/model/weights/weight_files.h"

namespace kvlens {

constexpr int64_t kMxfp4Block = 32;

/// A norm or a linear map.
struct Affine {
  StoredTensor weight;
  std::optional<StoredTensor> bias{};
  std::optional<StoredTensor> scales{};  ///< of FP8 blocks, or of an MXFP4 weight's
  std::array<int64_t, 2> fp8_block{};
  bool inputs_first = false;  ///< the weight is [inputs, outputs]
};

/// The MLP, or one expert.
struct MlpWeights {
  enum class Gate {
    none,
    apart,
    first_half,    ///< of the outputs of `up`
    even_channels  ///< likewise, with gpt-oss's clamps
  };

  Gate gating;
  std::optional<Affine> gate;
  Affine up;
  Affine down;
};

struct LatentWeights {
  std::optional<Affine> query_down;
  Affine query_up;
  Affine compression;  ///< yields the latent and the RoPE key
  Affine expansion;    ///< yields each head's key and value
};

struct LayerWeights {
  Affine attention_norm;
  std::vector<Affine> query_key_value;  ///< three maps, or one that yields all three; none in MLA
  std::optional<LatentWeights> latent;
  std::optional<Affine> query_norm;  ///< in MLA, these two are of the latents
  std::optional<Affine> key_norm;
  std::optional<StoredTensor> sinks;
  Affine attention_output;
  std::optional<Affine> attention_output_norm;
  Affine mlp_norm;
  std::optional<MlpWeights> mlp;  ///< beside experts, the shared one
  std::optional<Affine> router;
  std::optional<StoredTensor> choice_bias;
  std::vector<MlpWeights> experts;
  std::optional<Affine> mlp_output_norm;

  // Of the linear maps, which are nearly all.
  int64_t parameters = 0;
  int64_t parameters_per_token = 0;
};

/// What turns the last hidden states into logits.
struct HeadWeights {
  Affine norm;
  Affine output;  ///< [vocabulary, hidden] in every family
};

/// A capture ends with the last layer, so it takes a checkpoint that has no head.
enum class Reach { cache, logits };

/// A model's tensors, not yet read, each checked against the config.
struct Checkpoint {
  StoredTensor token_embedding;
  std::optional<StoredTensor> position_embedding;
  std::vector<LayerWeights> layers;
  std::optional<HeadWeights> head{};  ///< with `Reach::logits`
};

Checkpoint open_checkpoint(const std::filesystem::path& folder, const DecoderConfig& config,
                           Reach reach = Reach::cache);

}  // namespace kvlens
