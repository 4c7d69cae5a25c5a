#pragma once

#include <optional>
#include <vector>

#include "core/model/config/decoder_config.h"
#include "core/model/formats/linear_weights.h"
#include "core/model/weights/weight_files.h"

namespace kvlens {

/// LayerNorm if it has a bias, and else RMSNorm. Both tensors are [width].
struct NormWeights {
  StoredTensor weight;
  std::optional<StoredTensor> bias{};
};

/// The MLP, or one expert.
struct MlpWeights {
  enum class Gate {
    none,
    separate,
    first_half,  ///< of the outputs of `up`
    interleaved  ///< likewise, with gpt-oss's clamps
  };

  Gate gating;
  std::optional<LinearWeights> gate;
  LinearWeights up;
  LinearWeights down;
};

struct MlaWeights {
  std::optional<LinearWeights> q_a_proj;
  LinearWeights q_b_proj;   ///< or q_proj, without a q_a_proj
  LinearWeights kv_a_proj;  ///< yields the latent and the RoPE key
  LinearWeights kv_b_proj;  ///< yields each head's key and value
};

/// A layer with no cache has none of the attention weights.
struct LayerWeights {
  NormWeights attention_norm;
  std::vector<LinearWeights> qkv;  ///< three projections, or one fused; none in MLA
  std::optional<MlaWeights> latent;
  std::optional<NormWeights> query_norm;  ///< in MLA, these two are of the latents
  std::optional<NormWeights> key_norm;
  std::optional<StoredTensor> sinks;
  LinearWeights attention_output;
  std::optional<NormWeights> attention_output_norm;
  NormWeights mlp_norm;
  std::optional<MlpWeights> mlp;  ///< beside experts, the shared one
  std::optional<LinearWeights> router;
  std::optional<StoredTensor> score_correction_bias;
  std::vector<MlpWeights> experts;
  std::optional<NormWeights> mlp_output_norm;

  // Of the linear layers, which are nearly all.
  int64_t parameters = 0;
  int64_t parameters_per_token = 0;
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
  ByLayer<LayerWeights> layers;
  std::optional<HeadWeights> head{};  ///< with `ModelOutput::logits`
};

/// `weights` is a model's folder, or its GGUF.
Checkpoint open_checkpoint(const std::filesystem::path& weights, const DecoderConfig& config,
                           ModelOutput reach = ModelOutput::cache);

}  // namespace kvlens
