#pragma once

#include <optional>
#include <span>
#include <string_view>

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
    const char* position_embedding;  ///< null where positions come from RoPE
    const char* final_norm;
    const char* attention;
    const char* attention_norm;
    const char* fused_qkv;
    const char* attention_output;
    const char* mlp_norm;
    const char* mlp_gate;
    const char* mlp_up;
    const char* mlp_down;
  } names;

  bool layer_norm;       ///< centred and with a bias, rather than RMSNorm
  bool inputs_first;     ///< linear weights are stored [in, out]
  bool ties_by_default;  ///< the token embedding also makes the logits
  double default_epsilon;
  const char* default_activation;
};

enum class Bias { never, always, from_config };

enum class Windows {
  never,
  all_layers,    ///< unless `sliding_window` is null
  later_layers,  ///< with `use_sliding_window`, from `max_window_layers` on
};

/// One `model_type`. Defaults are those that transformers gives a key that is absent.
struct Family {
  std::string_view model_type;
  const Architecture* architecture;
  int default_context;
  std::optional<int> default_kv_heads{};
  std::optional<int> default_head_dim{};
  Bias qkv_bias = Bias::never;
  Bias output_bias = Bias::never;
  Bias mlp_bias = Bias::never;
  bool query_key_norm = false;
  Windows windows = Windows::never;
};

std::span<const Family> families();

}  // namespace kvlens
