#include <array>

#include "core/model/families/lineage.h"
#include "core/model/families/llama_architecture.h"

namespace kvlens {
namespace {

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

constexpr std::array kDeepSeekFamilies{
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
    kGlm4Moe,
    with_images(kGlm4Moe, "glm4v_moe_text", R"({"num_key_value_heads": 8, "attention_bias": true,
        "max_position_embeddings": 65536, "rms_norm_eps": 1e-5, "partial_rotary_factor": 0.5,
        "num_experts_per_tok": 8, "n_shared_experts": 1, "first_k_dense_replace": 1,
        "norm_topk_prob": true})"),
};

constexpr auto kDeepSeekWrappers = std::to_array<Wrapper>({
    {"glm4v_moe", "glm4v_moe_text"},
    {"kimi_k25", "deepseek_v3", true},
});

}  // namespace

Lineage deepseek_lineage() { return {kDeepSeekFamilies, kDeepSeekWrappers}; }

}  // namespace kvlens
