#pragma once

#include <span>
#include <string_view>

#include "core/model/families/cache_layout.h"

namespace kvlens {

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
  } keys;

  /// Tensor names. Those from `attention` on lie inside a layer; null marks a part that is absent.
  struct Names {
    const char* root;
    const char* layers;
    const char* token_embedding;
    const char* position_embedding = nullptr;  ///< null where positions come from RoPE
    const char* final_norm;
    const char* attention;
    const char* attention_norm;
    const char* fused_qkv = nullptr;
    const char* attention_output;
    const char* attention_output_norm = nullptr;
    const char* mlp_norm;
    const char* mlp_gate = nullptr;
    const char* mlp_up;
    const char* mlp_down;
    const char* mlp_output_norm = nullptr;
  } names;

  const char* defaults;       ///< as `Family::defaults`, which come first
  bool layer_norm = false;    ///< centred and with a bias, rather than RMSNorm
  bool inputs_first = false;  ///< linear weights are stored [in, out]
  bool fused_gate = false;    ///< the first half of `mlp_up` is the gate
  /// Gemma stores a norm's gain less one, and scales its embeddings and its scores in its own way.
  bool is_gemma = false;
};

enum class Presence { never, always, from_config };

/// Whose way of choosing experts it follows.
enum class Routing { none, qwen, deepseek_v2, deepseek_v3, gpt_oss };

enum class RopeUse {
  whole,
  partial,        ///< `partial_rotary_factor` counts
  by_layer_kind,  ///< sliding layers have a base of their own, and no scaling
  long_only       ///< as `partial`, and every scaling is longrope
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
  LayerPattern layer_pattern = LayerPattern::none;
  Heads heads = Heads::alike;
  RecurrenceKind recurrence = RecurrenceKind::none;
  Routing routing = Routing::none;
  RopeUse rope = RopeUse::whole;
  bool has_position_axes = false;  ///< for images; in text they agree, which leaves plain RoPE
  bool caps_scores = false;
  bool has_sinks = false;
  /// The module that its checkpoints ship in `auto_map`, which does what transformers does.
  std::string_view own_code{};
  bool runs = true;  ///< if not, only its cache and its size are known
};

std::span<const Family> families();
/// Those among them of which only the cache and the size are known.
std::span<const Family> sized_families();

/// A multimodal model that passes text through the family in its `text_config` unchanged.
struct Wrapper {
  std::string_view model_type;
  std::string_view text_type;  ///< where the config names none
  bool ties_by_default = false;
};

std::span<const Wrapper> wrappers();

}  // namespace kvlens
