#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/model/gguf/gguf_architectures.h"
#include "core/model/gguf/gguf_mixers.h"

namespace kvlens {
namespace {

void set_indexer(ConfigDraft& draft) {
  draft.copy("attention.indexer.head_count", "index_n_heads");
  draft.copy("attention.indexer.key_length", "index_head_dim");
}

void describe_deepseek32(ConfigDraft& draft) {
  set_mla(draft);
  set_indexer(draft);
  draft.copy("attention.indexer.top_k", "index_topk");
}

void describe_glm_dsa(ConfigDraft& draft) {
  describe_deepseek32(draft);
  if (const char* key = "attention.indexer.types"; draft[key].is_set()) {
    std::string letters;
    for (const int64_t has_own : draft.by_layer(key)) letters += has_own != 0 ? 'F' : 'S';
    draft.set("index_topk_pattern", letters, key);
  } else if (draft["context_length"].real() >= 1 << 20) {  // how llama.cpp knows GLM-5.2
    draft.set("index_topk_freq", 4);
    draft.set("index_skip_topk_offset", 3);
  }
}

void describe_deepseek4(ConfigDraft& draft) {
  set_indexer(draft);
  draft.copy("attention.indexer.top_k", "index_topk");
  draft.copy("attention.sliding_window", "sliding_window");
  draft.copy("rope.dimension_count", "qk_rope_head_dim");
  draft.set("compress_ratios", draft.by_layer("attention.compress_ratios"),
            "attention.compress_ratios");
}

void describe_minimax_m3(ConfigDraft& draft) {
  set_indexer(draft);
  draft.copy("attention.indexer.top_k", "index_topk_blocks");
  draft.copy("attention.indexer.block_size", "index_block_size");
  const char* key = "attention.indexer.types";
  std::vector<int64_t> is_sparse = draft.by_layer(key, 1);
  if (!draft[key].is_set()) {
    std::fill_n(is_sparse.begin(),
                draft["leading_dense_block_count"].integer(0, draft.layer_count(), 0), 0);
  }
  draft.set_layer_types(is_sparse, "minimax_m3_sparse", key);
}

void describe_kimi_linear(ConfigDraft& draft) {
  set_mla(draft);
  draft.set_layer_types(uncached_layers(draft), "linear_attention", kKvHeadsKey);
  draft.copy("attention.head_count", "linear_attn_config.num_heads");
  draft.copy("kda.head_dim", "linear_attn_config.head_dim");
  draft.copy("ssm.conv_kernel", "linear_attn_config.short_conv_kernel_size");
}

void describe_granite_hybrid(ConfigDraft& draft) {
  set_mamba(draft);
  draft.set_layer_types(uncached_layers(draft), "linear_attention", kKvHeadsKey);
}

/// llama.cpp gives caches to the first 20 layers, whatever the header says.
void describe_gemma3n(ConfigDraft& draft) {
  draft.set("num_kv_shared_layers", std::max(draft.layer_count() - 20, 0));
}

void describe_mimo2(ConfigDraft& draft) {
  const std::vector<int64_t> slides = draft.by_layer("attention.sliding_window_pattern");
  const std::vector<int64_t> kv_heads = draft.by_layer(kKvHeadsKey);
  for (int layer = 0; layer < draft.layer_count(); ++layer) {
    draft.set(slides[layer] != 0 ? "swa_num_key_value_heads" : "num_key_value_heads",
              kv_heads[layer], kKvHeadsKey);
  }
}

void describe_step35(ConfigDraft& draft) {
  for (const auto& [key, setting] : {std::pair{"attention.head_count", "num_attention_heads"},
                                     {kKvHeadsKey, "num_key_value_heads"}}) {
    const std::vector<int64_t> counts = draft.by_layer(key);
    for (int layer = 0; layer < draft.layer_count(); ++layer)
      draft.set(fmt::format("per_layer_config.{}.{}", layer, setting), counts[layer], key);
  }
}

void describe_deci(ConfigDraft& draft) {
  const std::vector<int64_t> heads = draft.by_layer("attention.head_count");
  const std::vector<int64_t> kv_heads = draft.by_layer(kKvHeadsKey);
  nlohmann::json blocks;
  for (int layer = 0; layer < draft.layer_count(); ++layer) {
    nlohmann::json& attention = blocks[layer]["attention"];
    attention["no_op"] = kv_heads[layer] == 0;
    if (kv_heads[layer] > 0) attention["n_heads_in_group"] = heads[layer] / kv_heads[layer];
  }
  draft.set("block_configs", std::move(blocks), kKvHeadsKey);
}

constexpr auto kSizedGgufArchitectures = std::to_array<GgufArchitecture>({
    {.name = "afmoe", .model_type = "afmoe", .window_period = 4},
    {.name = "cohere2", .model_type = "cohere2", .window_period = 4},
    {.name = "exaone4", .model_type = "exaone4", .window_period = 4},
    {.name = "exaone-moe", .model_type = "exaone_moe", .window_period = 4},
    {.name = "olmo2", .model_type = "olmo2", .window_period = 4},
    {.name = "gemma3n",
     .model_type = "gemma3n_text",
     .describe = describe_gemma3n,
     .window_period = 5},
    {.name = "mimo2",
     .model_type = "mimo_v2_flash",
     .describe = describe_mimo2,
     .window_period = 6,
     .lists_kv_heads = true},
    {.name = "step35",
     .model_type = "step3p5",
     .describe = describe_step35,
     .window_period = 4,
     .lists_kv_heads = true},
    {.name = "deci",
     .model_type = "nemotron-nas",
     .describe = describe_deci,
     .lists_kv_heads = true},
    {.name = "granitehybrid",
     .model_type = "granitemoehybrid",
     .describe = describe_granite_hybrid,
     .lists_kv_heads = true},
    {.name = "kimi-linear",
     .model_type = "kimi_linear",
     .describe = describe_kimi_linear,
     .lists_kv_heads = true},
    {"deepseek32", "deepseek_v32", describe_deepseek32},
    {"glm-dsa", "glm_moe_dsa", describe_glm_dsa},
    {"deepseek4", "deepseek_v4", describe_deepseek4},
    {"minimax-m3", "minimax_m3", describe_minimax_m3},
});

}  // namespace

std::span<const GgufArchitecture> sized_gguf_architectures() { return kSizedGgufArchitectures; }

}  // namespace kvlens
