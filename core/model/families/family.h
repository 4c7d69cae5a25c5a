#pragma once

#include <span>
#include <string_view>
#include <utility>

#include "core/model/families/cache_layout.h"

namespace kvlens {

enum class NormKind {
  rms,
  zero_centred_rms,  ///< its stored weight is the gain less one
  layer              ///< centred, and with a bias
};

/// How a lineage of checkpoints builds its decoder block and names its parts.
struct Architecture {
  struct ConfigKeys {
    const char* layers;
    const char* hidden;
    const char* heads;
    const char* intermediate;
    const char* context;
    const char* epsilon;
    const char* activation;
    const char* rope_theta = "rope_theta";
    const char* rope_share = "partial_rotary_factor";
  } keys;

  /// Tensor names. Those from `attention` on lie inside a layer; null marks a part that is absent.
  struct Names {
    const char* root;
    const char* layers;
    const char* token_embedding;
    const char* position_embedding = nullptr;  ///< null where positions come from RoPE
    const char* final_norm;
    const char* head = "lm_head";
    const char* attention;
    const char* recurrence = nullptr;
    const char* attention_norm;  ///< also comes before a recurrence
    const char* fused_qkv = nullptr;
    const char* attention_output;
    const char* attention_output_norm = nullptr;
    const char* mlp_norm;
    const char* mlp_gate = nullptr;
    const char* mlp_up;
    const char* mlp_down;
    const char* mlp_output_norm = nullptr;
    const char* output_scale = nullptr;  ///< one number, which multiplies the layer's output
  } names;

  /// The names in a mixture of experts, as published checkpoints have them.
  struct MoeNames {
    const char* prefix = "mlp.";  ///< of all the others, within a layer
    const char* router = "gate";
    const char* choice_bias = "gate.e_score_correction_bias";
    const char* shared_expert = "shared_experts";
    const char* shared_expert_gate = nullptr;
    const char* gate = "gate_proj";  ///< these three lie inside "experts.N" or the shared expert
    const char* up = "up_proj";
    const char* down = "down_proj";
  } moe{};

  const char* defaults;  ///< as `Family::defaults`, which come first
  NormKind norm = NormKind::rms;
  bool inputs_first = false;  ///< linear weights are stored [in, out]
  bool fused_gate = false;    ///< the first half of `mlp_up` is the gate
  bool qkv_by_head = false;   ///< `fused_qkv` yields one head's q, k and v, then the next head's
  /// With `use_parallel_residual`, the MLP reads the same states as attention.
  bool may_be_parallel = false;
  /// Gemma scales its embeddings by sqrt(hidden), and its scores by `query_pre_attn_scalar`.
  bool is_gemma = false;
};

enum class Presence { never, always, from_config };

/// Whose way of choosing experts it follows, and whose keys in the config.
enum class Routing {
  none,
  qwen,
  deepseek_v2,
  deepseek_v3,
  gpt_oss,
  mixtral,
  minimax,
  llama4,
  gemma4,
  nemotron
};

enum class RopeUse {
  whole,
  partial,        ///< `partial_rotary_factor` counts
  by_layer_kind,  ///< sliding layers have a base of their own, and no scaling
  long_only,      ///< as `partial`, and every scaling is longrope
  listed_layers,  ///< adjacent pairs, in the layers that `no_rope_layers` marks with 1
  none
};

/// What the RMSNorm of the queries, and that of the keys, takes the mean over.
enum class NormSpan {
  head,
  all_heads,
  rotated_head  ///< after RoPE, only in layers that have it, and with no weight
};

/// Which queries grow with the logarithm of their position.
enum class Temperature {
  none,
  without_rope,  ///< in layers that have no RoPE, by `attn_temperature_tuning`
  everywhere     ///< by RoPE's `llama_4_scaling_beta`
};

/// One `model_type`.
struct Family {
  std::string_view model_type;
  const Architecture* architecture;
  const char* defaults;  ///< JSON: what transformers takes for keys that are absent
  Presence qkv_bias = Presence::never;
  Presence output_bias = Presence::never;
  Presence mlp_bias = Presence::never;
  Presence query_key_norm = Presence::never;
  NormSpan query_key_span = NormSpan::head;
  LayerPattern layer_pattern = LayerPattern::none;
  Heads heads = Heads::alike;
  RecurrenceKind recurrence = RecurrenceKind::none;
  Routing routing = Routing::none;
  RopeUse rope = RopeUse::whole;
  Temperature temperature = Temperature::none;
  bool has_position_axes = false;  ///< for images; in text they agree, which leaves plain RoPE
  bool caps_scores = false;
  bool has_sinks = false;
  /// `q_proj` yields a gate after each head's query. Its sigmoid multiplies that head's output.
  bool gates_attention = false;
  /// Values pass an RMSNorm with no weight. With `attention_k_eq_v`, full layers have no `v_proj`,
  /// and take the output of `k_proj`.
  bool normalizes_values = false;
  /// The last `num_kv_shared_layers` read the last cache of their kind. With
  /// `use_double_wide_mlp`, their MLPs are twice as wide.
  bool shares_caches = false;
  /// Each layer gets an embedding of its own, of `hidden_size_per_layer_input` channels.
  bool has_layer_inputs = false;
  /// Each usual key, and the key of its own that stands for it where that is set.
  std::span<const std::pair<std::string_view, const char*>> aliases{};
  /// The module that its checkpoints ship in `auto_map`, which does what transformers does.
  std::string_view own_code{};
  bool runs = true;  ///< if not, only its cache and its size are known
};

std::span<const Family> families();

/// A multimodal model that passes text through the family in its `text_config` unchanged.
struct Wrapper {
  std::string_view model_type;
  std::string_view text_type;  ///< where the config names none
  bool ties_by_default = false;
  const char* root = "model.language_model";  ///< what transformers calls the text model
};

std::span<const Wrapper> wrappers();

}  // namespace kvlens
