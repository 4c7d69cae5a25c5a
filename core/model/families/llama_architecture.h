#pragma once

#include "core/model/families/family.h"

namespace kvlens {

/// Most families have this one, or differ from it in a few names.
inline constexpr Architecture kLlama{
    .keys = {.layers = "num_hidden_layers",
             .hidden = "hidden_size",
             .heads = "num_attention_heads",
             .intermediate = "intermediate_size",
             .context = "max_position_embeddings",
             .epsilon = "rms_norm_eps",
             .activation = "hidden_act"},
    .names = {.root = "model",
              .layers = "layers",
              .token_embedding = "embed_tokens",
              .final_norm = "norm",
              .attention = "self_attn",
              .attention_norm = "input_layernorm",
              .attention_output = "self_attn.o_proj",
              .mlp_norm = "post_attention_layernorm",
              .mlp_gate = "mlp.gate_proj",
              .mlp_up = "mlp.up_proj",
              .mlp_down = "mlp.down_proj"},
    .defaults =
        R"({"rms_norm_eps": 1e-6, "hidden_act": "silu", "max_position_embeddings": 32768})"};

}  // namespace kvlens
