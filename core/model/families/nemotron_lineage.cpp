#include <array>

#include "core/model/families/lineage.h"
#include "core/model/families/llama_architecture.h"

namespace kvlens {
namespace {

/// A layer has one norm and one part, whichever that is.
constexpr Architecture kNemotronH = [] {
  Architecture nemotron = kLlama;
  nemotron.keys.epsilon = "layer_norm_epsilon";
  nemotron.keys.activation = "mlp_hidden_act";
  nemotron.names = {.root = "backbone",
                    .layers = "layers",
                    .token_embedding = "embeddings",
                    .final_norm = "norm_f",
                    .attention = "mixer",
                    .recurrence = "mixer",
                    .attention_norm = "norm",
                    .attention_output = "mixer.o_proj",
                    .mlp_norm = "norm",
                    .mlp_up = "mixer.up_proj",
                    .mlp_down = "mixer.down_proj"};
  nemotron.moe = {.prefix = "mixer.", .gate = nullptr};
  nemotron.defaults = R"({"layer_norm_epsilon": 1e-5, "mlp_hidden_act": "relu2"})";
  return nemotron;
}();

constexpr std::array kNemotronFamilies{
    Family{.model_type = "nemotron_h",
           .architecture = &kNemotronH,
           .defaults = R"({"vocab_size": 131072, "intermediate_size": 21504,
               "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 4096,
               "n_routed_experts": 8,
               "moe_intermediate_size": 7688, "moe_shared_expert_intermediate_size": 7688,
               "num_experts_per_tok": 2, "norm_topk_prob": true})",
           .mlp_bias = Presence::from_config,
           .layer_pattern = LayerPattern::one_part_each,
           .recurrence = RecurrenceKind::mamba2,
           .routing = Routing::nemotron,
           .rope = RopeUse::none,
           .own_code = "modeling_nemotron_h"},
};

}  // namespace

Lineage nemotron_lineage() { return {kNemotronFamilies}; }

}  // namespace kvlens
