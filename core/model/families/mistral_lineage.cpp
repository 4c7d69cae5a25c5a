#include <array>

#include "core/model/families/lineage.h"
#include "core/model/families/llama_architecture.h"

namespace kvlens {
namespace {

constexpr Architecture kMixtral = [] {
  Architecture mixtral = kLlama;
  mixtral.moe = {.prefix = "block_sparse_moe.", .gate = "w1", .up = "w3", .down = "w2"};
  return mixtral;
}();

constexpr Architecture kMiniMax = [] {
  Architecture minimax = kMixtral;
  minimax.moe.choice_bias = "e_score_correction_bias";
  return minimax;
}();

/// transformers runs a "mistral" that has `layer_types` as a "ministral", and so they are one.
constexpr Family kMistral{
    .model_type = "mistral",
    .architecture = &kLlama,
    .defaults = R"({"max_position_embeddings": 131072, "num_key_value_heads": 8,
        "sliding_window": 4096, "vocab_size": 32000, "hidden_size": 4096,
        "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32})",
    .layer_pattern = LayerPattern::listed_slide};

constexpr std::array kMistralFamilies{
    kMistral,
    renamed(kMistral, "ministral"),
    Family{.model_type = "ministral3",
           .architecture = &kLlama,
           .defaults = R"({"vocab_size": 131072, "hidden_size": 4096, "intermediate_size": 14336,
               "num_hidden_layers": 34, "num_attention_heads": 32, "num_key_value_heads": 8,
               "head_dim": 128, "max_position_embeddings": 262144, "rms_norm_eps": 1e-5,
               "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16,
               "original_max_position_embeddings": 16384, "mscale": 1, "mscale_all_dim": 1,
               "llama_4_scaling_beta": 0.1}})",
           .layer_pattern = LayerPattern::all_slide,
           .temperature = Temperature::everywhere},
    Family{.model_type = "mixtral",
           .architecture = &kMixtral,
           .defaults = R"({"vocab_size": 32000, "intermediate_size": 14336,
               "num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
               "rope_theta": 1e6, "num_local_experts": 8, "num_experts_per_tok": 2})",
           .layer_pattern = LayerPattern::all_slide,
           .routing = Routing::mixtral},
    Family{.model_type = "minimax_m2",
           .architecture = &kMiniMax,
           .defaults = R"({"vocab_size": 200064, "intermediate_size": 1536,
               "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 196608,
               "rope_theta": 5e6, "num_local_experts": 256, "num_experts_per_tok": 8})",
           .query_key_norm = Presence::always,
           .query_key_span = NormSpan::all_heads,
           .routing = Routing::minimax,
           .rope = RopeUse::partial,
           .own_code = "modeling_minimax_m2"},
};

constexpr auto kMistralWrappers = std::to_array<Wrapper>({
    {"mistral3", "mistral", true},
});

}  // namespace

Lineage mistral_lineage() { return {kMistralFamilies, kMistralWrappers}; }

}  // namespace kvlens
