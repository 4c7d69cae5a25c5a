#include <array>

#include "core/model/families/lineage.h"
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
  gemma.norm = NormKind::zero_centred_rms;
  gemma.is_gemma = true;
  return gemma;
}();

constexpr Architecture kGemma4 = [] {
  Architecture gemma = kGemma;
  gemma.names.output_scale = "layer_scalar";
  gemma.moe = {.prefix = "", .router = "router.proj"};
  gemma.defaults = R"({"rms_norm_eps": 1e-6, "hidden_activation": "gelu_pytorch_tanh",
      "tie_word_embeddings": true, "vocab_size": 262144, "hidden_size": 2304,
      "intermediate_size": 9216, "num_hidden_layers": 30, "num_attention_heads": 8,
      "num_key_value_heads": 4, "head_dim": 256, "global_head_dim": 512,
      "query_pre_attn_scalar": 1, "sliding_window_pattern": 6, "rope_parameters": {
      "sliding_attention": {"rope_theta": 1e4}, "full_attention": {"rope_type": "proportional",
      "partial_rotary_factor": 0.25, "rope_theta": 1e6}}})";
  gemma.norm = NormKind::rms;
  return gemma;
}();

constexpr Family kGemma4Text{
    .model_type = "gemma4_text",
    .architecture = &kGemma4,
    .defaults = R"({"max_position_embeddings": 131072, "sliding_window": 512,
        "vocab_size_per_layer_input": 262144, "hidden_size_per_layer_input": 256})",
    .qkv_bias = Presence::from_config,
    .output_bias = Presence::from_config,
    .query_key_norm = Presence::always,
    .layer_pattern = LayerPattern::most_slide,
    .heads = Heads::wider_if_full,
    .routing = Routing::gemma4,
    .rope = RopeUse::by_layer_kind,
    .normalizes_values = true,
    .shares_caches = true,
    .has_layer_inputs = true};

constexpr std::array kGemmaFamilies{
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
    kGemma4Text,
    [] {
      Family unified = renamed(kGemma4Text, "gemma4_unified_text");
      unified.defaults = R"({"max_position_embeddings": 262144, "sliding_window": 1024})";
      unified.routing = Routing::none;
      unified.has_layer_inputs = false;
      return unified;
    }(),
};

constexpr auto kGemmaWrappers = std::to_array<Wrapper>({
    {"gemma3", "gemma3_text", true},
    {"gemma4", "gemma4_text", true},
    {"gemma4_unified", "gemma4_unified_text", true},
});

}  // namespace

Lineage gemma_lineage() { return {kGemmaFamilies, kGemmaWrappers}; }

}  // namespace kvlens
