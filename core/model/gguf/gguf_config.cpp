#include <algorithm>
#include <array>

#include "core/base/attention.h"
#include "core/base/error.h"
#include "core/model/config/text_config.h"
#include "core/model/families/llama_architecture.h"
#include "core/model/gguf/gguf_architectures.h"
#include "core/model/gguf/gguf_model.h"
#include "core/model/gguf/gguf_rope.h"

namespace kvlens {
namespace {

/// How keys start that change what a model computes, but not what its cache holds.
constexpr auto kArithmeticKeys = std::to_array<std::string_view>(
    {"attention.clamp_kqv", "attention.max_alibi_bias", "attention.output_scale", "attention.scale",
     "attention.temperature_", "attention.value_scale", "embedding_scale", "hidden_activation",
     "logit_scale", "realtime_delay_tokens", "residual_scale", "rope.scaling.alpha",
     "rope.scaling.attn_factor", "rope.scaling.yarn_ext_factor", "swiglu_clamp"});

/// The same for the other keys that say nothing of the cache.
constexpr auto kOtherPlainKeys = std::to_array<std::string_view>({"activation.",
                                                                  "attention.causal",
                                                                  "attention.layer_norm_",
                                                                  "attention.rope_pattern",
                                                                  "attn_logit_softcapping",
                                                                  "audio.",
                                                                  "expert",
                                                                  "final_logit_",
                                                                  "interleave_moe_layer_step",
                                                                  "leading_dense_block_count",
                                                                  "mm.",
                                                                  "moe_",
                                                                  "n_deepstack_layers",
                                                                  "pooling_type",
                                                                  "rope.",
                                                                  "router_",
                                                                  "swin_norm",
                                                                  "tensor_data_layout",
                                                                  "use_parallel_residual",
                                                                  "vision.",
                                                                  "vocab_size"});

bool is_among(const std::string& key, std::span<const std::string_view> starts) {
  return std::ranges::any_of(starts,
                             [&](std::string_view start) { return key.starts_with(start); });
}

/// The first that is not 0, as layers without a part have 0 for its size.
int64_t first_size(const std::vector<int64_t>& sizes) {
  const auto found = std::ranges::find_if(sizes, [](int64_t size) { return size > 0; });
  return found == sizes.end() ? 0 : *found;
}

void set_size_if_any(ConfigDraft& draft, const char* key, const char* setting) {
  const int64_t size = first_size(draft.by_layer(key, 0));
  draft.set(setting, size > 0 ? nlohmann::json(size) : nullptr, key);
}

void set_heads(ConfigDraft& draft, const GgufArchitecture& architecture,
               const Architecture::ConfigKeys& settings) {
  const auto set_count = [&](const char* key, const char* setting, std::optional<int64_t> usual) {
    const std::vector<int64_t> counts = draft.by_layer(key, usual);
    if (!architecture.lists_kv_heads && std::ranges::min(counts) != std::ranges::max(counts))
      draft[key].fail("heads that differ by layer are not supported for this architecture");
    if (first_size(counts) == 0) draft[key].fail("no layer of this model has a KV cache");
    draft.set(setting, first_size(counts), key);
    return first_size(counts);
  };
  const int64_t heads = set_count("attention.head_count", settings.heads, std::nullopt);
  set_count("attention.head_count_kv", "num_key_value_heads", heads);
  const int64_t usual = draft["embedding_length"].integer(heads, kMaxWidth) / heads;
  const int64_t key_size = draft["attention.key_length"].integer(1, kMaxWidth, usual);
  const int64_t value_size = draft["attention.value_length"].integer(1, kMaxWidth, key_size);
  draft.set("head_dim", key_size, "attention.key_length");
  if (value_size != key_size) draft.set("v_head_dim", value_size, "attention.value_length");
  const auto channels = static_cast<double>(key_size);
  draft.set("rope_parameters.partial_rotary_factor",
            rotated_share(draft["rope.dimension_count"].real(channels), channels),
            "rope.dimension_count");
}

/// llama.cpp gives no window to an architecture without a period, whatever its header says.
void set_windows(ConfigDraft& draft, int usual_period) {
  constexpr const char* kPattern = "attention.sliding_window_pattern";
  draft.set("sliding_window", nullptr);
  if (usual_period == 0 || !draft["attention.sliding_window"].is_on()) return;
  draft.copy("attention.sliding_window", "sliding_window");
  std::vector<int64_t> slides = draft.by_layer(kPattern, usual_period);
  if (const int64_t period = slides[0]; !draft[kPattern].is_list()) {
    for (int layer = 0; layer < draft.layer_count(); ++layer)
      slides[layer] = period == 0 || (layer + 1) % period != 0 ? 1 : 0;
  }
  draft.set_layer_types(slides, "sliding_attention", kPattern);
}

void set_experts(ConfigDraft& draft) {
  draft.copy("expert_count", "n_routed_experts", 0);
  if (!draft["expert_count"].is_on()) return;
  set_size_if_any(draft, "expert_used_count", "num_experts_per_tok");
  set_size_if_any(draft, "expert_feed_forward_length", "moe_intermediate_size");
  const StoredTensor* down = draft.layer_tensor("ffn_down_exps.weight");
  if (down != nullptr && !draft["expert_feed_forward_length"].is_on())
    draft.set("moe_intermediate_size", down->shape.back());
  draft.copy("expert_shared_count", "n_shared_experts", 0);
  draft.copy("leading_dense_block_count", "first_k_dense_replace", 0);
  draft.copy("expert_weights_norm", "norm_topk_prob", false);
  for (const auto& [key, setting] : {std::pair{"expert_weights_scale", "routed_scaling_factor"},
                                     {"expert_group_count", "n_group"},
                                     {"expert_group_used_count", "topk_group"}})
    draft.set(setting, draft[key].is_on() ? draft[key].real() : 1, key);
}

void set_vocabulary(ConfigDraft& draft) {
  const GgufFile& file = draft.file();
  draft.copy("vocab_size", "vocab_size");
  for (const auto& [tensors, name] :
       {std::pair{&file.lists, "tokenizer.ggml.tokens"}, {&file.tensors, "token_embd.weight"}}) {
    if (tensors->contains(name)) draft.set("vocab_size", tensors->at(name).shape.front());
  }
  draft.set("tie_word_embeddings", !file.tensors.contains("output.weight"));
  for (const std::string token : {"bos_token_id", "eos_token_id"}) {
    const Json id = file.metadata["tokenizer.ggml." + token];
    if (id.is_set()) draft.set(token, nlohmann::json::parse(id.dump()));
  }
}

/// What all architectures have, under the names that this one's family reads.
void set_usual_settings(ConfigDraft& draft, const GgufArchitecture& architecture) {
  const auto family = std::ranges::find(families(), architecture.model_type, &Family::model_type);
  const Architecture::ConfigKeys& settings =
      (family == families().end() ? kLlama : *family->architecture).keys;
  draft.set("model_type", architecture.model_type);
  draft.set("quantization_config.quant_method", "gguf");
  draft.set(settings.layers, draft.layer_count(), "block_count");
  draft.copy("nextn_predict_layers", "num_nextn_predict_layers");
  draft.set(settings.context, draft["context_length"].integer(1, kMaxTokens));
  draft.copy("embedding_length", settings.hidden);
  set_size_if_any(draft, "feed_forward_length", settings.intermediate);
  draft.copy("attention.layer_norm_epsilon", settings.epsilon);
  draft.copy("attention.layer_norm_rms_epsilon", settings.epsilon);
  draft.set("norm_gains_are_stored", true);
  const auto has = [&](const char* name) { return draft.layer_tensor(name) != nullptr; };
  draft.set("attention_bias",
            has("attn_q.bias") || has("attn_qkv.bias") || has("attn_output.bias"));
  draft.set("mlp_bias", has("ffn_up.bias"));
  set_heads(draft, architecture, settings);
  set_windows(draft, architecture.window_period);
  set_rope(draft, "rope_parameters", draft["rope.freq_base"].positive(1e4));
  set_vocabulary(draft);
  set_experts(draft);
}

/// An architecture that is not known is sized as plain attention, if no key says otherwise.
void refuse_other_caches(ConfigDraft& draft) {
  const std::set<std::string> usual{"context_length",        "embedding_length",
                                    "feed_forward_length",   "attention.head_count",
                                    "attention.key_length",  "attention.head_count_kv",
                                    "attention.value_length"};
  for (const std::string& key : draft.unread_keys()) {
    if (usual.contains(key) || is_among(key, kArithmeticKeys) || is_among(key, kOtherPlainKeys))
      continue;
    draft[key].fail(
        fmt::format("KV Lens does not know the architecture '{}', and this key may change what its "
                    "cache holds. Try the model's config.json",
                    draft.file().architecture()));
  }
}

ConfigDraft drafted(const GgufFile& file) {
  ConfigDraft draft(file);
  const std::string name = file.architecture();
  const GgufArchitecture* known = gguf_architecture(name);
  if (known == nullptr) refuse_other_caches(draft);
  set_usual_settings(draft, known != nullptr ? *known : GgufArchitecture{name, name});
  if (known != nullptr && known->describe != nullptr) known->describe(draft);
  return draft;
}

}  // namespace

Json gguf_config(const GgufFile& file) { return drafted(file).config(); }

void check_gguf_runs(const GgufFile& file) {
  if (!file.weights_problem.empty()) throw InputError("{}", file.weights_problem);
  ConfigDraft draft = drafted(file);
  for (const std::string& key : draft.unread_keys()) {
    const bool is_neutral_factor = key.ends_with("_factor") && draft[key].real() == 1;
    if (is_among(key, kArithmeticKeys) && !is_neutral_factor)
      draft.refuse_to_run(key, "this setting is not supported");
  }
  draft.check_runs();
  if (gguf_architecture(file.architecture()) == nullptr ||
      !TextConfig(draft.config()).family->runs) {
    file.metadata["general.architecture"].fail(fmt::format(
        "KV Lens cannot run '{}' models. estimate, resolve and export work from this file",
        file.architecture()));
  }
  const Json rotation = file.metadata["prism.hadamard.version"];
  if (rotation.is_set())
    rotation.fail("weights with a Hadamard rotation can be sized, but not run");
}

}  // namespace kvlens
