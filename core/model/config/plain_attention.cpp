#include "core/model/config/plain_attention.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/text.h"

namespace kvlens {
namespace {

// Each list has a space around each entry.

/// Those that give the shape, those that transformers writes in any config, and some that scale.
constexpr std::string_view kPlainKeys =
    " num_hidden_layers num_attention_heads num_key_value_heads head_dim hidden_size layer_types "
    "sliding_window max_position_embeddings original_max_position_embeddings model_max_length "
    "max_seq_len seq_length model_type architectures auto_map dtype torch_dtype use_cache "
    "cache_implementation quantization_config compression_config quantization _name_or_path "
    "transformers_version transformers.js_config unsloth_version unsloth_fixed pretraining_tp "
    "is_decoder is_causal id2label label2id return_dict torchscript max_length min_length "
    "do_sample temperature top_k top_p typical_p num_beams num_beam_groups num_return_sequences "
    "length_penalty repetition_penalty tokenizer_class gradient_checkpointing tie_word_embeddings "
    "_attn_implementation _attn_implementation_autoset attn_implementation use_flash_attn "
    "num_logits_to_keep num_nextn_predict_layers num_mtp_layers mtp_num_hidden_layers "
    "first_k_dense_replace num_dense_layers decoder_sparse_step n_group topk_group ep_size "
    "scoring_func query_pre_attn_scalar clip_qkv use_parallel_residual lambda_std_dev "
    "vision_config audio_config num_local_experts rotary_dim ffn_dim moe_layer_start_index "
    "moe_layer_end_index ";

/// With `layer_types`, these only repeat it.
constexpr std::string_view kPatternKeys =
    " use_sliding_window max_window_layers sliding_window_pattern _sliding_window_pattern "
    "global_attn_every_n_layers global_attention_every_n_layers ";

/// A key with one of these words is about another part of the model, or only about arithmetic...
constexpr std::string_view kHarmlessWords =
    " vocab dropout pdrop bias eps epsilon norm layernorm act activation swiglu intermediate "
    "mlp ffn moe expert experts router route routed routing topk rope rotary initializer init "
    "scale scaling multiplier softcapping logit logits loss jitter ";
/// ...unless it also has one of these.
constexpr std::string_view kLayoutWords =
    " kv cache cached head heads dim window sliding swa local chunk sparse index indexer lora "
    "latent compress mamba ssm linear conv state recurrent loop loops cross encoder type ";

bool is_among(std::string_view list, std::string_view entry) {
  return list.find(fmt::format(" {} ", entry)) != std::string_view::npos;
}

bool has_word_among(std::string_view list, const std::string& key) {
  for (size_t begin = 0; begin < key.size();) {
    const size_t end = std::min(key.find('_', begin), key.size());
    if (is_among(list, key.substr(begin, end - begin))) return true;
    begin = end + 1;
  }
  return false;
}

bool is_in_use(const Json& setting) {
  if (setting.is_list()) return setting.size() > 0;
  if (setting.is_object()) return !setting.members().empty();
  return setting.is_text() ? !setting.text().empty() : setting.is_on();
}

bool is_harmless(const std::string& key) {
  return is_among(kPlainKeys, key) || key.ends_with("_token_id") ||
         (has_word_among(kHarmlessWords, key) && !has_word_among(kLayoutWords, key));
}

template <typename Test>
std::optional<std::string> doubtful_keys(const Json& config, Test is_doubtful) {
  constexpr size_t kShown = 6;
  std::vector<std::string> keys;
  for (const auto& [key, value] : config.members()) {
    if (is_in_use(value) && is_doubtful(key)) keys.push_back(printable(key.substr(0, 80)));
  }
  if (keys.empty()) return std::nullopt;
  // Those that surely do come first.
  std::stable_partition(keys.begin(), keys.end(),
                        [](const auto& key) { return has_word_among(kLayoutWords, key); });
  const size_t shown = std::min(keys.size(), kShown);
  return fmt::format("{}{} may change the cache's layout", joined({keys.data(), shown}),
                     shown < keys.size() ? fmt::format(" and {} more", keys.size() - shown) : "");
}

/// An encoder has the same keys, and no cache.
std::optional<std::string> why_not_causal(const Json& config) {
  if (config["is_causal"].is_false()) return "is_causal is false";
  if (!is_in_use(config["architectures"])) return std::nullopt;
  const std::string name = config["architectures"][0].text();
  for (const char* end : {"CausalLM", "ConditionalGeneration", "LMHeadModel"}) {
    if (name.ends_with(end)) return std::nullopt;
  }
  return "architectures names no model that generates text";
}

}  // namespace

std::optional<std::string> why_not_plain_attention(const Json& config, bool is_nested) {
  const Json types = config["layer_types"];
  const bool is_unused = config["use_sliding_window"].is_false();
  const auto has_type = [&](auto test) {
    return types.is_set() &&
           std::ranges::any_of(types.items(), [&](const Json& type) { return test(type.text()); });
  };
  auto doubts = doubtful_keys(config, [&](const std::string& key) {
    if (key == "layer_types") {
      return has_type([&](const std::string& type) {
        return type != "full_attention" && (type != "sliding_attention" || is_unused);
      });
    }
    if (key == "sliding_window" || is_among(kPatternKeys, key))
      return !types.is_set() && !is_unused;
    return !is_harmless(key);
  });
  if (doubts) return doubts;
  for (const auto& [key, is_needed] : {std::pair{"num_hidden_layers", true},
                                       {"num_attention_heads", true},
                                       {"hidden_size", true},
                                       {"num_key_value_heads", is_nested},
                                       {"head_dim", is_nested}}) {
    if (is_needed && !config[key].is_set()) return fmt::format("its config has no {}", key);
  }
  return why_not_causal(config);
}

std::optional<std::string> why_not_plain_wrapper(const Json& file) {
  // Most of a wrapper's keys are about images and sound, which reach the cache as tokens.
  constexpr std::string_view kWrapperWords =
      " kv cross decoder perceiver mamba ssm loop loops recurrent sliding assistant backbone ";
  auto doubts = doubtful_keys(file, [&](const std::string& key) {
    return has_word_among(kWrapperWords, key) && !key.ends_with("_token_id");
  });
  return doubts ? doubts : why_not_causal(file);
}

}  // namespace kvlens
