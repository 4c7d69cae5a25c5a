#include "core/model/config.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "core/base/text.h"
#include "core/codec/codec.h"
#include "core/model/rope.h"

namespace kvlens {
namespace {

constexpr int64_t kMaxWidth = int64_t{1} << 24;

void refuse_if_on(const Json& setting) {
  if (setting.is_set() && !setting.is_false()) setting.fail("this setting is not supported");
}

/// Such a checkpoint of llm-compressor's has the model's own weights, and scales beside them.
bool quantizes_only_the_cache(const Json& quantization) {
  return quantization["kv_cache_scheme"].is_set() &&
         std::ranges::all_of(std::array{"config_groups", "sparsity_config", "transform_config"},
                             [&](const char* key) {
                               return !quantization[key].is_set() ||
                                      quantization[key].members().empty();
                             });
}

const Family& family_of(const Json& config) {
  const std::string type = config["model_type"].text();
  std::vector<std::string> known;
  for (const Family& family : families()) {
    if (family.model_type == type) return family;
    known.emplace_back(family.model_type);
  }
  config["model_type"].fail(
      fmt::format("'{}' is not supported; the supported types are {}", type, joined(known)));
}

/// An absent key takes the family's default; null asks for the derived value.
int size_setting(const Json& config, const char* key, int most, std::optional<int> absent,
                 int derived) {
  return static_cast<int>(
      config[key].integer(1, most, config.has(key) ? derived : absent.value_or(derived)));
}

int64_t window_of(const Json& config, const Family& family, int layer) {
  const Json setting = config["sliding_window"];
  const int64_t window = setting.integer(1, kMaxTokens, config.has("sliding_window") ? 0 : 4096);
  const Json type =
      config["layer_types"].is_set() ? config["layer_types"][layer] : config["layer_types"];
  if (config["layer_types"].is_set() && type.text() != "full_attention" &&
      type.text() != "sliding_attention") {
    type.fail(fmt::format("'{}' is not supported", type.text()));
  }

  bool slides = false;
  if (family.windows == Windows::never) {
    refuse_if_on(setting);
  } else if (family.windows == Windows::all_layers) {
    slides = window > 0;
  } else if (window > 0 && config["use_sliding_window"].flag(false)) {
    slides = type.is_set() ? type.text() == "sliding_attention"
                           : layer >= config["max_window_layers"].integer(0, kMaxLayers, 28);
  }
  if (type.is_set() && slides != (type.text() == "sliding_attention")) {
    type.fail("this contradicts the model's sliding-window settings");
  }
  return slides ? window : 0;
}

float score_scale(const Json& config, const Family& family, int dim, int layer) {
  double scale = 1 / std::sqrt(dim);
  if (family.model_type == "gpt2") {
    if (!config["scale_attn_weights"].flag(true)) scale = 1;
    if (config["scale_attn_by_inverse_layer_idx"].flag(false)) scale /= layer + 1;
  }
  return static_cast<float>(scale);
}

Activation activation_of(const Json& setting, const char* fallback) {
  static const std::map<std::string, Activation> known{{"silu", Activation::silu},
                                                       {"swish", Activation::silu},
                                                       {"gelu", Activation::gelu},
                                                       {"gelu_new", Activation::gelu_tanh},
                                                       {"gelu_pytorch_tanh", Activation::gelu_tanh},
                                                       {"relu", Activation::relu}};
  const auto found = known.find(setting.text(fallback));
  if (found == known.end()) setting.fail(fmt::format("'{}' is not supported", setting.text()));
  return found->second;
}

bool has_bias(Bias rule, const Json& setting) {
  if (rule == Bias::never) refuse_if_on(setting);
  return rule == Bias::always || (rule == Bias::from_config && setting.flag(false));
}

}  // namespace

KvScheme kv_scheme_of(const Json& config) {
  const Json quantization = config["quantization_config"];
  const Json scheme = quantization["kv_cache_scheme"];
  if (const Json word = scheme.is_text() ? scheme : quantization["kv_cache_quant_algo"];
      word.is_set()) {
    return lower_case(word.text()) == "fp8" ? KvScheme::fp8_tensor : KvScheme::other;
  }
  if (!scheme.is_set()) return KvScheme::none;
  const bool is_static_fp8 = scheme["type"].text("int") == "float" &&
                             scheme["num_bits"].integer(1, 64, 8) == 8 &&
                             !scheme["symmetric"].is_false() &&
                             (!scheme["dynamic"].is_set() || scheme["dynamic"].is_false());
  const std::string strategy = is_static_fp8 ? scheme["strategy"].text("tensor") : "";
  return strategy == "tensor"      ? KvScheme::fp8_tensor
         : strategy == "attn_head" ? KvScheme::fp8_head
                                   : KvScheme::other;
}

ModelShape read_model_shape(const Json& config, std::string name) {
  const Family& family = family_of(config);
  const Architecture& architecture = *family.architecture;
  // Each of these changes what the cache holds.
  for (const char* key : {"add_cross_attention", "kv_lora_rank", "attention_chunk_size",
                          "num_kv_shared_layers", "sliding_window_pattern"}) {
    refuse_if_on(config[key]);
  }

  const auto heads = static_cast<int>(config[architecture.keys.heads].integer(1, kMaxHeads));
  const auto hidden = static_cast<int>(config[architecture.keys.hidden].integer(1, kMaxWidth));
  const int kv_heads =
      size_setting(config, "num_key_value_heads", kMaxHeads, family.default_kv_heads, heads);
  const int dim =
      size_setting(config, "head_dim", kMaxHeadDim, family.default_head_dim, hidden / heads);
  if (heads % kv_heads != 0) {
    config["num_key_value_heads"].fail(fmt::format("{} does not divide {} heads", kv_heads, heads));
  }
  if (dim < 1 || dim > kMaxHeadDim) {
    config[architecture.keys.hidden].fail(
        fmt::format("this gives head size {}; 1 to {} is supported", dim, kMaxHeadDim));
  }

  ModelShape shape{
      .name = std::move(name),
      .layer_count = static_cast<int>(config[architecture.keys.layers].integer(1, kMaxLayers)),
      .context = config[architecture.keys.context].integer(1, kMaxTokens, family.default_context),
      .layers = {},
      .type = std::string(family.model_type),
      .kv_scheme = kv_scheme_of(config)};
  const Architecture::Names& names = architecture.names;
  for (int index = 0; index < shape.layer_count; ++index) {
    shape.layers.push_back({.index = index,
                            .module_name = fmt::format("{}.{}.{}.{}", names.root, names.layers,
                                                       index, names.attention),
                            .heads = heads,
                            .kv_heads = kv_heads,
                            .dim = {dim, dim},
                            .attention = {.scale = score_scale(config, family, dim, index),
                                          .window = window_of(config, family, index)}});
  }
  return shape;
}

DecoderConfig read_decoder_config(const Json& config, std::string name) {
  const Family& family = family_of(config);
  const Architecture& architecture = *family.architecture;
  for (const char* key : {"quantization", "auto_map", "rope_interleaved", "rope_traditional",
                          "attn_logit_softcapping", "query_pre_attn_scalar", "attention_multiplier",
                          "clip_qkv", "dual_chunk_attention_config", "use_bidirectional_attention",
                          "num_local_experts", "num_experts", "no_rope_layers", "alibi"}) {
    refuse_if_on(config[key]);
  }
  if (!quantizes_only_the_cache(config["quantization_config"]))
    refuse_if_on(config["quantization_config"]);
  if (config["is_causal"].is_false()) config["is_causal"].fail("only causal models are supported");

  DecoderConfig decoder;
  decoder.family = &family;
  decoder.shape = read_model_shape(config, std::move(name));
  decoder.hidden = config[architecture.keys.hidden].integer(1, kMaxWidth);
  decoder.intermediate =
      config[architecture.keys.intermediate].integer(1, kMaxWidth, 4 * decoder.hidden);
  decoder.vocabulary = config["vocab_size"].integer(1, kMaxWidth);
  decoder.epsilon = config[architecture.keys.epsilon].positive(architecture.default_epsilon);
  decoder.activation =
      activation_of(config[architecture.keys.activation], architecture.default_activation);
  decoder.qkv_bias = has_bias(family.qkv_bias, config["attention_bias"]);
  decoder.output_bias = family.output_bias == Bias::always ||
                        (family.output_bias == Bias::from_config && decoder.qkv_bias);
  decoder.mlp_bias = has_bias(family.mlp_bias, config["mlp_bias"]);
  decoder.ties_embeddings = config["tie_word_embeddings"].flag(architecture.ties_by_default);
  if (architecture.names.position_embedding == nullptr) {
    decoder.rope_frequencies =
        rope_frequencies(config, decoder.shape.layers.front().dim.key, decoder.shape.context);
  }
  return decoder;
}

}  // namespace kvlens
