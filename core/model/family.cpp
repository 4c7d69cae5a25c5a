#include "core/model/family.h"

#include <array>

namespace kvlens {
namespace {

constexpr Architecture kLlama{.keys = {.layers = "num_hidden_layers",
                                       .hidden = "hidden_size",
                                       .heads = "num_attention_heads",
                                       .intermediate = "intermediate_size",
                                       .context = "max_position_embeddings",
                                       .epsilon = "rms_norm_eps",
                                       .activation = "hidden_act"},
                              .names = {.root = "model",
                                        .layers = "layers",
                                        .token_embedding = "embed_tokens",
                                        .position_embedding = nullptr,
                                        .final_norm = "norm",
                                        .attention = "self_attn",
                                        .attention_norm = "input_layernorm",
                                        .fused_qkv = nullptr,
                                        .attention_output = "self_attn.o_proj",
                                        .mlp_norm = "post_attention_layernorm",
                                        .mlp_gate = "mlp.gate_proj",
                                        .mlp_up = "mlp.up_proj",
                                        .mlp_down = "mlp.down_proj"},
                              .layer_norm = false,
                              .inputs_first = false,
                              .ties_by_default = false,
                              .default_epsilon = 1e-6,
                              .default_activation = "silu"};

constexpr Architecture kGpt2{.keys = {.layers = "n_layer",
                                      .hidden = "n_embd",
                                      .heads = "n_head",
                                      .intermediate = "n_inner",
                                      .context = "n_positions",
                                      .epsilon = "layer_norm_epsilon",
                                      .activation = "activation_function"},
                             .names = {.root = "transformer",
                                       .layers = "h",
                                       .token_embedding = "wte",
                                       .position_embedding = "wpe",
                                       .final_norm = "ln_f",
                                       .attention = "attn",
                                       .attention_norm = "ln_1",
                                       .fused_qkv = "attn.c_attn",
                                       .attention_output = "attn.c_proj",
                                       .mlp_norm = "ln_2",
                                       .mlp_gate = nullptr,
                                       .mlp_up = "mlp.c_fc",
                                       .mlp_down = "mlp.c_proj"},
                             .layer_norm = true,
                             .inputs_first = true,
                             .ties_by_default = true,
                             .default_epsilon = 1e-5,
                             .default_activation = "gelu_new"};

constexpr std::array kFamilies{
    Family{.model_type = "llama",
           .architecture = &kLlama,
           .default_context = 2048,
           .qkv_bias = Bias::from_config,
           .output_bias = Bias::from_config,
           .mlp_bias = Bias::from_config},
    Family{.model_type = "mistral",
           .architecture = &kLlama,
           .default_context = 131072,
           .default_kv_heads = 8,
           .windows = Windows::all_layers},
    Family{.model_type = "qwen2",
           .architecture = &kLlama,
           .default_context = 32768,
           .default_kv_heads = 32,
           .qkv_bias = Bias::always,
           .windows = Windows::later_layers},
    Family{.model_type = "qwen3",
           .architecture = &kLlama,
           .default_context = 32768,
           .default_kv_heads = 32,
           .default_head_dim = 128,
           .qkv_bias = Bias::from_config,
           .output_bias = Bias::from_config,
           .query_key_norm = true,
           .windows = Windows::later_layers},
    Family{.model_type = "gpt2",
           .architecture = &kGpt2,
           .default_context = 1024,
           .qkv_bias = Bias::always,
           .output_bias = Bias::always,
           .mlp_bias = Bias::always},
};

}  // namespace

std::span<const Family> families() { return kFamilies; }

}  // namespace kvlens
