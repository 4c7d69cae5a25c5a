#include <array>

#include "core/model/families/lineage.h"
#include "core/model/families/llama_architecture.h"

namespace kvlens {
namespace {

constexpr Architecture kGpt2{
    .keys = {.layers = "n_layer",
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
              .mlp_up = "mlp.c_fc",
              .mlp_down = "mlp.c_proj"},
    .defaults = R"({"layer_norm_epsilon": 1e-5, "activation_function": "gelu_new",
        "n_positions": 1024, "tie_word_embeddings": true})",
    .norm = NormKind::layer,
    .inputs_first = true};

constexpr Architecture kGptNeoX{
    .keys = {.layers = "num_hidden_layers",
             .hidden = "hidden_size",
             .heads = "num_attention_heads",
             .intermediate = "intermediate_size",
             .context = "max_position_embeddings",
             .epsilon = "layer_norm_eps",
             .activation = "hidden_act",
             .rope_theta = "rotary_emb_base",
             .rope_share = "rotary_pct"},
    .names = {.root = "gpt_neox",
              .layers = "layers",
              .token_embedding = "embed_in",
              .final_norm = "final_layer_norm",
              .head = "embed_out",
              .attention = "attention",
              .attention_norm = "input_layernorm",
              .fused_qkv = "attention.query_key_value",
              .attention_output = "attention.dense",
              .mlp_norm = "post_attention_layernorm",
              .mlp_up = "mlp.dense_h_to_4h",
              .mlp_down = "mlp.dense_4h_to_h"},
    .defaults = R"({"vocab_size": 50432, "intermediate_size": 24576, "hidden_act": "gelu",
        "max_position_embeddings": 2048, "layer_norm_eps": 1e-5, "rotary_pct": 0.25,
        "use_parallel_residual": true, "attention_bias": true})",
    .norm = NormKind::layer,
    .qkv_by_head = true,
    .may_be_parallel = true};

constexpr Architecture kGptOss = [] {
  Architecture oss = kLlama;
  oss.moe.router = "router";
  return oss;
}();

constexpr std::array kGptFamilies{
    Family{.model_type = "gpt2",
           .architecture = &kGpt2,
           .defaults = "{}",
           .qkv_bias = Presence::always,
           .output_bias = Presence::always,
           .mlp_bias = Presence::always,
           .rope = RopeUse::none},
    Family{.model_type = "gpt_neox",
           .architecture = &kGptNeoX,
           .defaults = "{}",
           .qkv_bias = Presence::from_config,
           .output_bias = Presence::from_config,
           .mlp_bias = Presence::always,
           .rope = RopeUse::partial},
    Family{.model_type = "gpt_oss",
           .architecture = &kGptOss,
           .defaults = R"({"max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
               "num_key_value_heads": 8, "head_dim": 64, "attention_bias": true,
               "sliding_window": 128, "sliding_window_pattern": 2, "num_experts_per_tok": 4,
               "rope_theta": 150000, "rope_parameters": {"rope_type": "yarn", "factor": 32,
               "truncate": false, "original_max_position_embeddings": 4096}})",
           .qkv_bias = Presence::from_config,
           .output_bias = Presence::from_config,
           .layer_pattern = LayerPattern::most_slide,
           .routing = Routing::gpt_oss,
           .has_sinks = true},
};

}  // namespace

Lineage gpt_lineage() { return {kGptFamilies}; }

}  // namespace kvlens
