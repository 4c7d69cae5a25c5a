#include <array>

#include "core/model/families/lineage.h"
#include "core/model/families/llama_architecture.h"

namespace kvlens {
namespace {

constexpr Architecture kPhi3 = [] {
  Architecture phi = kLlama;
  phi.names.fused_qkv = "self_attn.qkv_proj";
  phi.names.mlp_gate = nullptr;
  phi.names.mlp_up = "mlp.gate_up_proj";
  phi.fused_gate = true;
  return phi;
}();

constexpr Architecture kLlama4 = [] {
  Architecture llama = kLlama;
  llama.keys.intermediate = "intermediate_size_mlp";
  llama.names.mlp_gate = "feed_forward.gate_proj";
  llama.names.mlp_up = "feed_forward.up_proj";
  llama.names.mlp_down = "feed_forward.down_proj";
  llama.moe = {.prefix = "feed_forward.", .router = "router", .shared_expert = "shared_expert"};
  return llama;
}();

constexpr std::array kLlamaFamilies{
    Family{.model_type = "llama",
           .architecture = &kLlama,
           .defaults = R"({"max_position_embeddings": 2048, "vocab_size": 32000,
               "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
               "num_attention_heads": 32})",
           .qkv_bias = Presence::from_config,
           .output_bias = Presence::from_config,
           .mlp_bias = Presence::from_config},
    Family{.model_type = "llama4_text",
           .architecture = &kLlama4,
           .defaults = R"({"vocab_size": 202048, "hidden_size": 5120, "intermediate_size": 8192,
               "intermediate_size_mlp": 16384, "num_hidden_layers": 48, "num_attention_heads": 40,
               "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 131072,
               "rms_norm_eps": 1e-5, "rope_theta": 5e5, "num_local_experts": 16,
               "num_experts_per_tok": 1, "use_qk_norm": true, "no_rope_layer_interval": 4,
               "attention_chunk_size": 8192, "attn_temperature_tuning": true, "floor_scale": 8192,
               "attn_scale": 0.1})",
           .qkv_bias = Presence::from_config,
           .output_bias = Presence::from_config,
           .query_key_norm = Presence::from_config,
           .query_key_span = NormSpan::rotated_head,
           .layer_pattern = LayerPattern::most_chunked,
           .routing = Routing::llama4,
           .rope = RopeUse::listed_layers,
           .temperature = Temperature::without_rope},
    Family{.model_type = "phi3",
           .architecture = &kPhi3,
           .defaults = R"({"max_position_embeddings": 4096, "rms_norm_eps": 1e-5,
               "original_max_position_embeddings": 4096})",
           .layer_pattern = LayerPattern::all_slide,
           .rope = RopeUse::long_only,
           .own_code = "modeling_phi3"},
};

constexpr auto kLlamaWrappers = std::to_array<Wrapper>({
    {"llama4", "llama4_text", false, "language_model.model"},
    {"llava", "llama"},
    {"llava_next", "llama"},
});

}  // namespace

Lineage llama_lineage() { return {kLlamaFamilies, kLlamaWrappers}; }

}  // namespace kvlens
