#include "core/model/families/family.h"

#include <array>
#include <vector>

#include "core/model/families/llama_architecture.h"

namespace kvlens {
namespace {

constexpr Architecture kGemma = [] {
  Architecture gemma = kLlama;
  gemma.keys.activation = "hidden_activation";
  gemma.names.attention_output_norm = "post_attention_layernorm";
  gemma.names.mlp_norm = "pre_feedforward_layernorm";
  gemma.names.mlp_output_norm = "post_feedforward_layernorm";
  gemma.defaults = R"({"rms_norm_eps": 1e-6, "hidden_activation": "gelu_pytorch_tanh",
      "max_position_embeddings": 131072, "tie_word_embeddings": true, "hidden_size": 2304,
      "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8,
      "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
      "sliding_window": 4096, "sliding_window_pattern": 6})";
  gemma.is_gemma = true;
  return gemma;
}();

constexpr Architecture kPhi3 = [] {
  Architecture phi = kLlama;
  phi.names.fused_qkv = "self_attn.qkv_proj";
  phi.names.mlp_gate = nullptr;
  phi.names.mlp_up = "mlp.gate_up_proj";
  phi.fused_gate = true;
  return phi;
}();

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
    .layer_norm = true,
    .inputs_first = true};

constexpr Family kQwen2{.model_type = "qwen2",
                        .architecture = &kLlama,
                        .defaults = R"({"num_key_value_heads": 32, "sliding_window": 4096,
                            "max_window_layers": 28, "vocab_size": 151936})",
                        .qkv_bias = Presence::always,
                        .layer_pattern = LayerPattern::later_ones_slide};

constexpr Family kQwen3{.model_type = "qwen3",
                        .architecture = &kLlama,
                        .defaults = R"({"num_key_value_heads": 32, "head_dim": 128,
                            "sliding_window": 4096, "max_window_layers": 28, "vocab_size": 151936})",
                        .qkv_bias = Presence::from_config,
                        .output_bias = Presence::from_config,
                        .query_key_norm = Presence::always,
                        .layer_pattern = LayerPattern::later_ones_slide};

constexpr Family kQwen3Moe{
    .model_type = "qwen3_moe",
    .architecture = &kLlama,
    .defaults = R"({"num_key_value_heads": 4, "sliding_window": 4096, "num_experts_per_tok": 8})",
    .qkv_bias = Presence::from_config,
    .output_bias = Presence::from_config,
    .query_key_norm = Presence::always,
    .layer_pattern = LayerPattern::all_slide_if_used,
    .routing = Routing::qwen};

constexpr Family kGlm4Moe{
    .model_type = "glm4_moe",
    .architecture = &kLlama,
    .defaults = R"({"num_key_value_heads": 8, "max_position_embeddings": 131072,
        "rms_norm_eps": 1e-5, "partial_rotary_factor": 0.5, "num_experts_per_tok": 8,
        "n_shared_experts": 1, "first_k_dense_replace": 1, "norm_topk_prob": true})",
    .qkv_bias = Presence::from_config,
    .query_key_norm = Presence::from_config,
    .routing = Routing::deepseek_v3,
    .rope = RopeUse::partial};

constexpr Family kDeepSeekV3{
    .model_type = "deepseek_v3",
    .architecture = &kLlama,
    .defaults = R"({"max_position_embeddings": 4096, "kv_lora_rank": 512, "q_lora_rank": 1536,
        "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
        "rope_interleave": true, "num_experts_per_tok": 8, "n_shared_experts": 1, "n_group": 8,
        "topk_group": 4, "first_k_dense_replace": 3, "norm_topk_prob": true,
        "routed_scaling_factor": 2.5})",
    .qkv_bias = Presence::from_config,
    .output_bias = Presence::from_config,
    .heads = Heads::latent,
    .routing = Routing::deepseek_v3,
    .own_code = "modeling_deepseek"};

constexpr Family kQwen3Next{
    .model_type = "qwen3_next",
    .architecture = &kLlama,
    .defaults = R"({"num_key_value_heads": 2, "head_dim": 256, "full_attention_interval": 4})",
    .layer_pattern = LayerPattern::most_recur,
    .recurrence = RecurrenceKind::fused_gated_delta_net,
    .routing = Routing::qwen,
    .runs = false};

constexpr Family renamed(Family family, std::string_view model_type) {
  family.model_type = model_type;
  return family;
}

constexpr Family with_images(Family family, std::string_view model_type, const char* defaults) {
  family.defaults = defaults;
  family.has_position_axes = true;
  return renamed(family, model_type);
}

constexpr Family kQwen2Vl = with_images(kQwen2, "qwen2_vl_text", R"({"num_key_value_heads": 8,
    "sliding_window": 4096, "max_window_layers": 80, "rms_norm_eps": 1e-5, "rope_theta": 1e6})");

constexpr std::array kFamilies{
    Family{.model_type = "llama",
           .architecture = &kLlama,
           .defaults = R"({"max_position_embeddings": 2048, "vocab_size": 32000,
               "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
               "num_attention_heads": 32})",
           .qkv_bias = Presence::from_config,
           .output_bias = Presence::from_config,
           .mlp_bias = Presence::from_config},
    Family{.model_type = "mistral",
           .architecture = &kLlama,
           .defaults = R"({"max_position_embeddings": 131072, "num_key_value_heads": 8,
               "sliding_window": 4096, "vocab_size": 32000, "hidden_size": 4096,
               "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32})",
           .layer_pattern = LayerPattern::all_slide},
    kQwen2,
    kQwen3,
    kQwen3Moe,
    kGlm4Moe,
    Family{.model_type = "deepseek_v2",
           .architecture = &kLlama,
           .defaults = R"({"max_position_embeddings": 2048, "kv_lora_rank": 512,
               "q_lora_rank": 1536, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64,
               "v_head_dim": 128, "n_shared_experts": 2})",
           .qkv_bias = Presence::from_config,
           .output_bias = Presence::from_config,
           .mlp_bias = Presence::from_config,
           .heads = Heads::latent,
           .routing = Routing::deepseek_v2,
           .own_code = "modeling_deepseek"},
    kDeepSeekV3,
    renamed(kDeepSeekV3, "kimi_k2"),
    Family{.model_type = "gemma2",
           .architecture = &kGemma,
           .defaults = R"({"max_position_embeddings": 8192, "vocab_size": 256000,
               "sliding_window_pattern": 2, "attn_logit_softcapping": 50,
               "final_logit_softcapping": 30})",
           .qkv_bias = Presence::from_config,
           .output_bias = Presence::from_config,
           .layer_pattern = LayerPattern::most_slide,
           .caps_scores = true},
    Family{.model_type = "gemma3_text",
           .architecture = &kGemma,
           .defaults = R"({"vocab_size": 262208, "rope_theta": 1e6, "rope_local_base_freq": 1e4})",
           .qkv_bias = Presence::from_config,
           .output_bias = Presence::from_config,
           .query_key_norm = Presence::always,
           .layer_pattern = LayerPattern::most_slide,
           .rope = RopeUse::by_layer_kind},
    Family{.model_type = "phi3",
           .architecture = &kPhi3,
           .defaults = R"({"max_position_embeddings": 4096, "rms_norm_eps": 1e-5,
               "original_max_position_embeddings": 4096})",
           .layer_pattern = LayerPattern::all_slide,
           .rope = RopeUse::long_only,
           .own_code = "modeling_phi3"},
    Family{.model_type = "gpt_oss",
           .architecture = &kLlama,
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
    Family{.model_type = "gpt2",
           .architecture = &kGpt2,
           .defaults = "{}",
           .qkv_bias = Presence::always,
           .output_bias = Presence::always,
           .mlp_bias = Presence::always},

    kQwen2Vl,
    renamed(kQwen2Vl, "qwen2_5_vl_text"),
    with_images(kQwen3, "qwen3_vl_text", R"({"num_key_value_heads": 32, "head_dim": 128,
        "max_position_embeddings": 128000, "rope_theta": 5e5})"),
    with_images(kQwen3Moe, "qwen3_vl_moe_text", R"({"num_key_value_heads": 16,
        "max_position_embeddings": 128000, "rope_theta": 5e5, "num_experts_per_tok": 4,
        "norm_topk_prob": true})"),
    with_images(kGlm4Moe, "glm4v_moe_text", R"({"num_key_value_heads": 8, "attention_bias": true,
        "max_position_embeddings": 65536, "rms_norm_eps": 1e-5, "partial_rotary_factor": 0.5,
        "num_experts_per_tok": 8, "n_shared_experts": 1, "first_k_dense_replace": 1,
        "norm_topk_prob": true})"),

    kQwen3Next,
    [] {
      Family family = renamed(kQwen3Next, "qwen3_5_moe_text");
      family.recurrence = RecurrenceKind::gated_delta_net;
      return family;
    }(),
    Family{
        .model_type = "qwen3_5_text",
        .architecture = &kLlama,
        .defaults = R"({"num_key_value_heads": 4, "head_dim": 256, "full_attention_interval": 4})",
        .layer_pattern = LayerPattern::most_recur,
        .recurrence = RecurrenceKind::gated_delta_net,
        .runs = false},
    Family{.model_type = "gemma4_text",
           .architecture = &kGemma,
           .defaults = R"({"num_hidden_layers": 30, "vocab_size": 262144, "sliding_window": 512,
               "global_head_dim": 512, "query_pre_attn_scalar": 1})",
           .layer_pattern = LayerPattern::most_slide,
           .heads = Heads::wider_if_full,
           .runs = false},
};

constexpr auto kWrappers = std::to_array<Wrapper>({
    {"gemma3", "gemma3_text", true},
    {"gemma4", "gemma4_text", true},
    {"glm4v_moe", "glm4v_moe_text"},
    {"internvl", "qwen2", true},
    {"llava", "llama"},
    {"llava_next", "llama"},
    {"llava_onevision", "qwen2"},
    {"mistral3", "mistral", true},
    {"qwen2_vl", "qwen2_vl_text"},
    {"qwen2_5_vl", "qwen2_5_vl_text"},
    {"qwen3_vl", "qwen3_vl_text"},
    {"qwen3_vl_moe", "qwen3_vl_moe_text"},
    {"qwen3_5", "qwen3_5_text"},
    {"qwen3_5_moe", "qwen3_5_moe_text"},
});

}  // namespace

std::span<const Family> families() {
  static const std::vector<Family> all = [] {
    std::vector<Family> listed(kFamilies.begin(), kFamilies.end());
    listed.insert(listed.end(), sized_families().begin(), sized_families().end());
    return listed;
  }();
  return all;
}

std::span<const Wrapper> wrappers() { return kWrappers; }

}  // namespace kvlens
