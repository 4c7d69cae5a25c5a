#include "core/model/gguf/gguf_architectures.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "core/model/gguf/gguf_mixers.h"
#include "core/model/gguf/gguf_rope.h"

namespace kvlens {
namespace {

bool has_experts(ConfigDraft& draft) { return draft["expert_count"].is_on(); }

void describe_llama(ConfigDraft& draft) {
  if (has_experts(draft)) draft.set("model_type", "mixtral");
}

void describe_mistral3(ConfigDraft& draft) {
  const Json beta = draft.any_of({"attention.temperature_scale", "rope.scaling_beta"});
  if (!beta.is_on()) return describe_llama(draft);
  draft.set("model_type", "ministral3");
  draft.set("rope_parameters.llama_4_scaling_beta", beta.real());
}

void describe_llama4(ConfigDraft& draft) {
  draft.copy("feed_forward_length", "intermediate_size_mlp");
  draft.copy("expert_feed_forward_length", "intermediate_size");
  draft.copy("interleave_moe_layer_step", "interleave_moe_layer_step");
  // No key tells. Maverick, with its 128 experts, is the one model without this norm.
  draft.set("use_qk_norm", draft["expert_count"].real(0) != 128);
  if (draft["attention.sliding_window"].real(1) == 0) {
    draft.set("attention_chunk_size", nullptr);
    draft.set("no_rope_layers", std::vector(draft.layer_count(), 1));
  } else if (draft["attention.rope_pattern"].is_set()) {
    draft.set("no_rope_layers", draft.by_layer("attention.rope_pattern"));
  }
}

void describe_qwen_experts(ConfigDraft& draft) { draft.set("norm_topk_prob", true); }

void describe_delta_net(ConfigDraft& draft) {
  describe_qwen_experts(draft);
  draft.copy("expert_shared_feed_forward_length", "shared_expert_intermediate_size");
  draft.copy("ssm.conv_kernel", "linear_conv_kernel_dim");
  draft.copy("ssm.state_size", "linear_key_head_dim");
  draft.copy("ssm.group_count", "linear_num_key_heads");
  draft.copy("ssm.time_step_rank", "linear_num_value_heads");
  draft.set("linear_value_head_dim",
            draft["ssm.inner_size"].positive() / draft["ssm.time_step_rank"].positive(),
            "ssm.inner_size");
  draft.set("mamba_ssm_dtype", "float32");
  draft.copy("full_attention_interval", "full_attention_interval");
  if (const char* key = "attention.recurrent_layers"; draft[key].is_set())
    draft.set_layer_types(draft.by_layer(key), "linear_attention", key);
  if (const auto marks = uncached_layers(draft);
      std::ranges::max(marks) != 0)  // as Ollama's say it
    draft.set_layer_types(marks, "linear_attention", kKvHeadsKey);
}

/// Its converter orders the value heads so that head h uses key head h % key heads.
void describe_qwen35(ConfigDraft& draft) {
  describe_delta_net(draft);
  draft.set("linear_value_heads_tiled", true);
}

void describe_glm4_moe(ConfigDraft& draft) {
  draft.set("use_qk_norm", draft.layer_tensor("attn_q_norm.weight") != nullptr);
}

void describe_deepseek2(ConfigDraft& draft) {
  constexpr double kSigmoid = 2;
  if (!draft["attention.key_length_mla"].is_on()) {
    draft.set("model_type", "deepseek2");
    draft.refuse_to_run("attention.key_length_mla",
                        "missing. An older converter made this file, and llama.cpp caches every "
                        "head's keys and values for it, in place of the latent");
    return;
  }
  set_mla(draft);
  if (draft["expert_gating_func"].real(0) == kSigmoid ||
      draft.layer_tensor("exp_probs_b.bias") != nullptr)
    return;
  draft.set("model_type", "deepseek_v2");
  if (draft["expert_group_count"].real(1) > 1) draft.set("topk_method", "group_limited_greedy");
  if (draft["expert_weights_norm"].is_on())
    draft.refuse_to_run("expert_weights_norm", "this is supported only with sigmoid gating");
}

void describe_ollamas_glm_flash(ConfigDraft& draft) {
  set_latent_heads(draft, "attention.key_length", "attention.key_length");
}

/// No key has the scale of the scores. llama.cpp knows the one model that differs by its depth.
void set_gemma_scale(ConfigDraft& draft, int layers_of_27b) {
  const double by_width =
      std::floor(draft["embedding_length"].real() / draft["attention.head_count"].positive());
  draft.set("query_pre_attn_scalar", draft.layer_count() == layers_of_27b
                                         ? by_width
                                         : draft["attention.key_length"].real(by_width));
}

void set_gemma_bases(ConfigDraft& draft) {
  draft.set("rope_parameters", nullptr);
  set_rope(draft, "rope_parameters.full_attention",
           draft.any_of({"rope.freq_base", "rope.global.freq_base"}).positive(1e6));
  draft.set("rope_parameters.sliding_attention.rope_theta",
            draft.any_of({"rope.freq_base_swa", "rope.local.freq_base"}).positive(1e4));
}

void set_logit_cap(ConfigDraft& draft, double usual) {
  const double cap = draft["final_logit_softcapping"].real(usual);
  draft.set("final_logit_softcapping", cap != 0 ? nlohmann::json(cap) : nullptr,
            "final_logit_softcapping");
}

void describe_gemma2(ConfigDraft& draft) {
  set_gemma_scale(draft, 46);
  set_logit_cap(draft, 30);
  draft.copy("attn_logit_softcapping", "attn_logit_softcapping");
}

void describe_gemma3(ConfigDraft& draft) {
  set_gemma_scale(draft, 62);
  set_logit_cap(draft, 0);
  set_gemma_bases(draft);
  // Ollama's files may leave out the scaling, which all but the short-context models have.
  if (draft.any_of({"rope.local.freq_base", "vision.block_count"}).is_set() &&
      draft["context_length"].real() >= 131072 && !draft["rope.scaling.factor"].is_set()) {
    draft.set("rope_parameters.full_attention.rope_type", "linear");
    draft.set("rope_parameters.full_attention.factor", 8);
  }
}

void describe_gemma4(ConfigDraft& draft) {
  set_logit_cap(draft, 0);
  set_gemma_bases(draft);
  set_proportional_rope(draft, "rope_parameters.full_attention");
  draft.copy("attention.shared_kv_layers", "num_kv_shared_layers");
  draft.copy("embedding_length_per_layer_input", "hidden_size_per_layer_input", 0);
  const auto table = draft.file().tensors.find("per_layer_token_embd.weight");
  if (table != draft.file().tensors.end())
    draft.set("vocab_size_per_layer_input", table->second.shape.front());
  draft.set("enable_moe_block", has_experts(draft));
  draft.copy("expert_used_count", "top_k_experts");
  const std::vector<int64_t> widths = draft.by_layer("feed_forward_length", 0);
  draft.set("use_double_wide_mlp", widths.back() > widths.front());

  const std::vector<int64_t> slides = draft.by_layer("attention.sliding_window_pattern");
  const std::vector<int64_t> kv_heads = draft.by_layer(kKvHeadsKey);
  for (int layer = 0; layer < draft.layer_count(); ++layer) {
    const std::string own = fmt::format("per_layer_config.{}.", layer);
    draft.copy(slides[layer] != 0 ? "attention.key_length_swa" : "attention.key_length",
               own + "head_dim");
    draft.set(own + "num_key_value_heads", kv_heads[layer], kKvHeadsKey);
  }
  const auto full = std::ranges::find(slides, 0) - slides.begin();
  const auto has = [&](const char* name) {
    return draft.file().tensors.contains(fmt::format("blk.{}.{}.weight", full, name));
  };
  draft.set("attention_k_eq_v", has("attn_k") && !has("attn_v"));
}

void describe_gpt_oss(ConfigDraft& draft) {
  if (draft["rope.scaling.factor"].real(1) <= 1) return;
  draft.set("rope_parameters.rope_type", "yarn");  // Ollama's first files do not say
  draft.copy("rope.scaling.yarn_truncate", "rope_parameters.truncate", false);
}

void describe_gpt_neox(ConfigDraft& draft) {
  draft.copy("use_parallel_residual", "use_parallel_residual");
  draft.set("qkv_by_head", false);
}

/// A layer with no KV heads has an MLP if it has a width for one, and is recurrent if not.
void describe_nemotron_h(ConfigDraft& draft) {
  const std::vector<int64_t> uncached = uncached_layers(draft);
  const std::vector<int64_t> widths = draft.by_layer("feed_forward_length");
  const char mlp = has_experts(draft) ? 'E' : '-';
  std::string parts;
  for (int layer = 0; layer < draft.layer_count(); ++layer)
    parts += uncached[layer] == 0 ? '*' : widths[layer] > 0 ? mlp : 'M';
  draft.set("hybrid_override_pattern", parts, kKvHeadsKey);
  set_mamba(draft);
  draft.copy("expert_shared_feed_forward_length", "moe_shared_expert_intermediate_size", 0);
  for (const char* name : {"ffn_latent_down.weight", "ffn_latent_in.weight"}) {
    if (const StoredTensor* down = draft.layer_tensor(name))
      draft.set("moe_latent_size", down->shape.front());
  }
}

constexpr auto kGgufArchitectures = std::to_array<GgufArchitecture>({
    {.name = "llama",
     .model_type = "llama",
     .describe = describe_llama,
     .pairs_are_adjacent = true},
    {.name = "mistral3",
     .model_type = "mistral",
     .describe = describe_mistral3,
     .pairs_are_adjacent = true},
    {"llama4", "llama4_text", describe_llama4},
    {"phi3", "phi3"},
    {"minimax-m2", "minimax_m2"},

    {"qwen2", "qwen2"},
    {"qwen2vl", "qwen2_vl_text"},
    {"qwen3", "qwen3"},
    {"qwen3vl", "qwen3_vl_text"},
    {"qwen3moe", "qwen3_moe", describe_qwen_experts},
    {"qwen3vlmoe", "qwen3_vl_moe_text", describe_qwen_experts},
    {.name = "qwen3next",
     .model_type = "qwen3_next",
     .describe = describe_delta_net,
     .lists_kv_heads = true},
    {.name = "qwen35",
     .model_type = "qwen3_5_text",
     .describe = describe_qwen35,
     .lists_kv_heads = true},
    {.name = "qwen35moe",
     .model_type = "qwen3_5_moe_text",
     .describe = describe_qwen35,
     .lists_kv_heads = true},

    {"glm4moe", "glm4_moe", describe_glm4_moe},
    {"deepseek2", "deepseek_v3", describe_deepseek2},
    {"glm4moelite", "deepseek_v3", describe_ollamas_glm_flash},

    {.name = "gemma2", .model_type = "gemma2", .describe = describe_gemma2, .window_period = 2},
    {.name = "gemma3",
     .model_type = "gemma3_text",
     .describe = describe_gemma3,
     .window_period = 6},
    {.name = "gemma4",
     .model_type = "gemma4_text",
     .describe = describe_gemma4,
     .window_period = 6,
     .lists_kv_heads = true},

    {"gpt2", "gpt2"},
    {"gptneox", "gpt_neox", describe_gpt_neox},
    {.name = "gpt-oss", .model_type = "gpt_oss", .describe = describe_gpt_oss, .window_period = 2},

    {.name = "nemotron_h",
     .model_type = "nemotron_h",
     .describe = describe_nemotron_h,
     .pairs_are_adjacent = true,
     .lists_kv_heads = true},

});

/// From the third on, these are Ollama's.
constexpr auto kOtherNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"mistral4", "deepseek2"},
    {"nemotron_h_moe", "nemotron_h"},
    {"nemotron_h_omni", "nemotron_h"},
    {"gptoss", "gpt-oss"},
    {"olmo3", "olmo2"},
    {"qwen25vl", "qwen2vl"},
});

}  // namespace

const GgufArchitecture* gguf_architecture(std::string_view name) {
  for (const auto& [other, usual] : kOtherNames) {
    if (name == other) name = usual;
  }
  for (const auto& table :
       {std::span<const GgufArchitecture>(kGgufArchitectures), sized_gguf_architectures()}) {
    const auto found = std::ranges::find(table, name, &GgufArchitecture::name);
    if (found != table.end()) return &*found;
  }
  return nullptr;
}

}  // namespace kvlens
