#include <array>

#include "core/model/families/lineage.h"
#include "core/model/families/llama_architecture.h"

namespace kvlens {
namespace {

using Alias = std::pair<std::string_view, const char*>;

constexpr Architecture kDeepSeekV4Names = [] {
  Architecture deepseek = kLlama;
  deepseek.names.attention = "attn";
  deepseek.moe = {.prefix = "ffn.", .gate = "w1", .up = "w3", .down = "w2"};
  return deepseek;
}();

constexpr Architecture kSparseMoeNames = [] {
  Architecture sparse = kLlama;
  sparse.names.recurrence = "self_attn";
  sparse.moe = {.prefix = "block_sparse_moe.", .gate = "w1", .up = "w3", .down = "w2"};
  return sparse;
}();

constexpr Architecture kGraniteNames = [] {
  Architecture granite = kSparseMoeNames;
  granite.names.recurrence = "mamba";
  return granite;
}();

constexpr Architecture kStarCoderNames = [] {
  Architecture starcoder = kLlama;
  starcoder.names.mlp_gate = nullptr;
  starcoder.names.mlp_up = "mlp.c_fc";
  starcoder.names.mlp_down = "mlp.c_proj";
  return starcoder;
}();

constexpr Family kDeepSeekV32{
    .model_type = "deepseek_v32",
    .architecture = &kLlama,
    .defaults = R"({"max_position_embeddings": 163840, "kv_lora_rank": 512, "q_lora_rank": 1536,
        "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "index_topk": 2048,
        "index_head_dim": 128, "index_n_heads": 64, "num_experts_per_tok": 8,
        "n_shared_experts": 1, "first_k_dense_replace": 3})",
    .heads = Heads::indexed_latent,
    .routing = Routing::deepseek_v3,
    .runs = false};

constexpr Family kDeepSeekV4{
    .model_type = "deepseek_v4",
    .architecture = &kDeepSeekV4Names,
    .defaults = R"({"max_position_embeddings": 1048576, "head_dim": 512, "sliding_window": 128,
        "q_lora_rank": 1024, "o_lora_rank": 1024, "o_groups": 8, "index_topk": 512,
        "index_head_dim": 128, "index_n_heads": 64, "hc_mult": 4, "num_experts_per_tok": 6,
        "n_shared_experts": 1})",
    .layer_pattern = LayerPattern::all_slide,
    .heads = Heads::compressed,
    .routing = Routing::deepseek_v3,
    .has_sinks = true,
    .runs = false};

constexpr auto kMiniMaxM3Aliases = std::to_array<Alias>({
    {"moe_intermediate_size", "intermediate_size"},
    {"intermediate_size", "dense_intermediate_size"},
    {"shared_expert_intermediate_size", "shared_intermediate_size"},
});

constexpr Family kMiniMaxM3{
    .model_type = "minimax_m3_vl_text",
    .architecture = &kSparseMoeNames,
    .defaults = R"({"max_position_embeddings": 524288, "num_key_value_heads": 4, "head_dim": 128,
        "index_n_heads": 4, "index_head_dim": 128, "index_block_size": 128,
        "index_topk_blocks": 16, "num_experts_per_tok": 4})",
    .heads = Heads::indexed,
    .routing = Routing::qwen,
    .aliases = kMiniMaxM3Aliases,
    .runs = false};

constexpr auto kStepAliases = std::to_array<Alias>({
    {"num_key_value_heads", "num_attention_groups"},
    {"n_routed_experts", "moe_num_experts"},
    {"num_experts_per_tok", "moe_top_k"},
    {"shared_expert_intermediate_size", "share_expert_dim"},
});

constexpr auto kKimiLinearAliases = std::to_array<Alias>({
    {"max_position_embeddings", "model_max_length"},
    {"num_experts_per_tok", "num_experts_per_token"},
    {"n_shared_experts", "num_shared_experts"},
});

constexpr auto kGraniteAliases = std::to_array<Alias>({
    {"mamba_num_heads", "mamba_n_heads"},
    {"mamba_head_dim", "mamba_d_head"},
    {"ssm_state_size", "mamba_d_state"},
    {"moe_intermediate_size", "intermediate_size"},
    {"intermediate_size", "shared_intermediate_size"},
    {"shared_expert_intermediate_size", "shared_intermediate_size"},
});

constexpr std::array kSizedFamilies{
    Family{.model_type = "cohere2",
           .architecture = &kLlama,
           .defaults = R"({"max_position_embeddings": 8192, "sliding_window": 4096,
               "sliding_window_pattern": 4, "tie_word_embeddings": true, "vocab_size": 256000})",
           .layer_pattern = LayerPattern::most_slide,
           .runs = false},
    kDeepSeekV32,
    renamed(kDeepSeekV32, "glm_moe_dsa"),
    kDeepSeekV4,
    renamed(kDeepSeekV4, "deepseek_ref"),
    Family{.model_type = "gemma3n_text",
           .architecture = &kLlama,
           .defaults = R"({"hidden_size": 2048, "num_hidden_layers": 35, "num_attention_heads": 8,
               "num_key_value_heads": 2, "head_dim": 256, "sliding_window": 512,
               "sliding_window_pattern": 5, "num_kv_shared_layers": 15})",
           .layer_pattern = LayerPattern::most_slide,
           .shares_caches = true,
           .has_layer_inputs = true,
           .runs = false},
    Family{.model_type = "glm4_moe_lite",
           .architecture = &kLlama,
           .defaults = R"({"max_position_embeddings": 202752, "kv_lora_rank": 512,
               "q_lora_rank": 768, "qk_nope_head_dim": 192, "qk_rope_head_dim": 64,
               "v_head_dim": 256, "num_experts_per_tok": 4, "n_shared_experts": 1,
               "first_k_dense_replace": 1})",
           .heads = Heads::latent,
           .routing = Routing::deepseek_v3,
           .runs = false},
    Family{.model_type = "granitemoehybrid",
           .architecture = &kGraniteNames,
           .defaults = R"({"max_position_embeddings": 2048, "n_groups": 1, "ssm_state_size": 256,
               "mamba_ssm_cache_dtype": "auto", "num_experts_per_tok": 2})",
           .layer_pattern = LayerPattern::most_recur,
           .recurrence = RecurrenceKind::mamba2,
           .routing = Routing::qwen,
           .aliases = kGraniteAliases,
           .runs = false},
    Family{.model_type = "kimi_linear",
           .architecture = &kSparseMoeNames,
           .defaults = R"({"max_position_embeddings": 1048576, "kv_lora_rank": 512,
               "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
               "num_experts_per_tok": 8, "n_shared_experts": 1, "first_k_dense_replace": 1})",
           .layer_pattern = LayerPattern::listed_recur,
           .heads = Heads::latent,
           .recurrence = RecurrenceKind::gated_delta_net,
           .routing = Routing::deepseek_v3,
           .aliases = kKimiLinearAliases,
           .runs = false},
    Family{.model_type = "mimo_v2_flash",
           .architecture = &kLlama,
           .defaults = R"({"max_position_embeddings": 131072, "num_key_value_heads": 4,
               "head_dim": 192, "v_head_dim": 128, "sliding_window": 128,
               "sliding_window_pattern": 6, "first_k_dense_replace": 1})",
           .layer_pattern = LayerPattern::most_slide,
           .heads = Heads::more_if_sliding,
           .routing = Routing::deepseek_v3,
           .runs = false},
    kMiniMaxM3,
    renamed(kMiniMaxM3, "minimax_m3"),
    Family{.model_type = "nemotron-nas",
           .architecture = &kLlama,
           .defaults = R"({"max_position_embeddings": 2048})",
           .layer_pattern = LayerPattern::by_block,
           .runs = false},
    Family{.model_type = "qwen2_moe",
           .architecture = &kLlama,
           .defaults = R"({"num_key_value_heads": 16, "num_experts_per_tok": 4})",
           .layer_pattern = LayerPattern::listed,
           .routing = Routing::qwen,
           .runs = false},
    Family{.model_type = "starcoder2",
           .architecture = &kStarCoderNames,
           .defaults = R"({"max_position_embeddings": 4096, "num_key_value_heads": 2,
               "tie_word_embeddings": true})",
           .layer_pattern = LayerPattern::all_slide,
           .runs = false},
    Family{.model_type = "step3p5",
           .architecture = &kLlama,
           .defaults = R"({"max_position_embeddings": 128000, "num_key_value_heads": 8,
               "head_dim": 128, "num_experts_per_tok": 8, "first_k_dense_replace": 3})",
           .layer_pattern = LayerPattern::listed,
           .heads = Heads::more_queries_if_sliding,
           .routing = Routing::qwen,
           .aliases = kStepAliases,
           .runs = false},
};

constexpr auto kSizedWrappers = std::to_array<Wrapper>({
    {"gemma3n", "gemma3n_text", true},
    {"kimi_k3", "kimi_linear", false, "language_model.model"},
    {"minimax_m3_vl", "minimax_m3_vl_text"},
    {"step3p7", "step3p5"},
});

}  // namespace

Lineage sized_lineage() { return {kSizedFamilies, kSizedWrappers}; }

}  // namespace kvlens
