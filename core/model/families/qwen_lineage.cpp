#include <array>

#include "core/model/families/lineage.h"
#include "core/model/families/llama_architecture.h"

namespace kvlens {
namespace {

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

constexpr Family kQwen2Vl = with_images(kQwen2, "qwen2_vl_text", R"({"num_key_value_heads": 8,
    "sliding_window": 4096, "max_window_layers": 80, "rms_norm_eps": 1e-5, "rope_theta": 1e6})");

constexpr Architecture kQwenHybrid = [] {
  Architecture qwen = kLlama;
  qwen.names.recurrence = "linear_attn";
  qwen.moe = {.shared_expert = "shared_expert", .shared_expert_gate = "shared_expert_gate"};
  qwen.defaults = R"({"rms_norm_eps": 1e-6, "hidden_act": "silu", "max_position_embeddings": 32768,
      "num_attention_heads": 16, "head_dim": 256, "partial_rotary_factor": 0.25,
      "full_attention_interval": 4})";
  qwen.norm = NormKind::zero_centred_rms;
  return qwen;
}();

constexpr Family kQwen3Next{
    .model_type = "qwen3_next",
    .architecture = &kQwenHybrid,
    .defaults = R"({"vocab_size": 151936, "intermediate_size": 5632, "num_key_value_heads": 2,
        "num_experts": 512, "num_experts_per_tok": 10, "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512, "norm_topk_prob": true})",
    .qkv_bias = Presence::from_config,
    .output_bias = Presence::from_config,
    .query_key_norm = Presence::always,
    .layer_pattern = LayerPattern::most_recur,
    .recurrence = RecurrenceKind::fused_gated_delta_net,
    .routing = Routing::qwen,
    .rope = RopeUse::partial,
    .gates_attention = true};

constexpr Family qwen3_5(std::string_view model_type, Routing routing, const char* defaults) {
  Family family = with_images(kQwen3Next, model_type, defaults);
  family.recurrence = RecurrenceKind::gated_delta_net;
  family.routing = routing;
  return family;
}

constexpr std::array kQwenFamilies{
    kQwen2,
    kQwen3,
    kQwen3Moe,
    kQwen2Vl,
    renamed(kQwen2Vl, "qwen2_5_vl_text"),
    with_images(kQwen3, "qwen3_vl_text", R"({"num_key_value_heads": 32, "head_dim": 128,
        "max_position_embeddings": 128000, "rope_theta": 5e5})"),
    with_images(kQwen3Moe, "qwen3_vl_moe_text", R"({"num_key_value_heads": 16,
        "max_position_embeddings": 128000, "rope_theta": 5e5, "num_experts_per_tok": 4,
        "norm_topk_prob": true})"),
    kQwen3Next,
    qwen3_5("qwen3_5_text", Routing::none, R"({"vocab_size": 248320, "hidden_size": 4096,
        "intermediate_size": 12288, "num_hidden_layers": 32, "num_key_value_heads": 4})"),
    qwen3_5("qwen3_5_moe_text", Routing::qwen, R"({"vocab_size": 248320, "hidden_size": 2048,
        "num_hidden_layers": 40, "num_key_value_heads": 2, "num_experts": 256,
        "num_experts_per_tok": 8, "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512, "norm_topk_prob": true})"),
};

constexpr auto kQwenWrappers = std::to_array<Wrapper>({
    {"internvl", "qwen2", true},
    {"llava_onevision", "qwen2"},
    {"qwen2_vl", "qwen2_vl_text"},
    {"qwen2_5_vl", "qwen2_5_vl_text"},
    {"qwen3_vl", "qwen3_vl_text"},
    {"qwen3_vl_moe", "qwen3_vl_moe_text"},
    {"qwen3_5", "qwen3_5_text"},
    {"qwen3_5_moe", "qwen3_5_moe_text"},
});

}  // namespace

Lineage qwen_lineage() { return {kQwenFamilies, kQwenWrappers}; }

}  // namespace kvlens
