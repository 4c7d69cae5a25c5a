#pragma once

// The tensors of one layer, not yet read. A part that the layer lacks is empty.

#include <optional>
#include <vector>

#include "core/model/formats/linear_weights.h"
#include "core/model/weights/recurrent_weights.h"

namespace kvlens {

/// LayerNorm if it has a bias, and else RMSNorm. Both tensors are [width].
struct NormWeights {
  StoredTensor weight;
  std::optional<StoredTensor> bias{};
};

struct MlaWeights {
  std::optional<LinearWeights> q_a_proj;
  LinearWeights q_b_proj;                  ///< or q_proj, without a q_a_proj
  LinearWeights kv_a_proj;                 ///< yields the latent and the RoPE key
  std::optional<LinearWeights> kv_b_proj;  ///< yields each head's key and value
  /// A GGUF has these instead, for each head: [latent, key] and [value, latent].
  BySide<std::vector<LinearWeights>> by_head;
};

struct SelfAttentionWeights {
  /// One fused projection, or as many of q, k and v as the layer has; none in MLA.
  std::vector<LinearWeights> qkv;
  std::optional<MlaWeights> latent;
  std::optional<NormWeights> query_norm;  ///< in MLA, these two are of the latents
  std::optional<NormWeights> key_norm;
  std::optional<StoredTensor> sinks;
  LinearWeights output;
};

/// The MLP, or one expert.
struct MlpWeights {
  enum class Gate {
    none,
    separate,
    first_half,  ///< of the outputs of `up`
    interleaved  ///< the even outputs of `up`
  };

  Gate gating;
  std::optional<LinearWeights> gate;
  LinearWeights up;
  LinearWeights down;
};

struct MoeWeights {
  NormWeights norm;
  std::optional<NormWeights> router_norm;  ///< where the router does not share `norm`
  LinearWeights router;
  std::optional<StoredTensor> choice_bias;
  std::optional<StoredTensor> expert_scales;  ///< multiply the routing weights
  std::vector<MlpWeights> experts;
  std::optional<LinearWeights> to_latent;
  std::optional<LinearWeights> from_latent;
  std::optional<MlpWeights> shared_expert;
  std::optional<LinearWeights> shared_expert_gate;
  std::optional<NormWeights> output_norm;
};

struct DenseMlpWeights {
  NormWeights norm;
  MlpWeights mlp;
  std::optional<NormWeights> output_norm;  ///< only beside experts
};

/// What adds a layer's own embedding of the token to its output.
struct LayerInputWeights {
  LinearWeights gate;
  LinearWeights projection;
  NormWeights norm;
};

struct LayerWeights {
  std::optional<NormWeights> mixer_norm;
  std::optional<SelfAttentionWeights> attention;
  std::optional<RecurrentWeights> recurrence;
  std::optional<NormWeights> mixer_output_norm;
  std::optional<DenseMlpWeights> dense;
  std::optional<MoeWeights> moe;
  std::optional<NormWeights> mlp_output_norm;  ///< of the sum of those two
  std::optional<LayerInputWeights> layer_input;
  std::optional<StoredTensor> output_scale;

  // Of the linear layers, which are nearly all.
  int64_t parameters = 0;
  int64_t parameters_per_token = 0;

  /// Calls `visit` with each linear layer.
  void for_each_linear(const std::function<void(const LinearWeights&)>& visit) const;
};

}  // namespace kvlens
