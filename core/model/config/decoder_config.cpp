#include "core/model/config/decoder_config.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

namespace kvlens {
namespace {

void require_one_of(const Json& setting, std::initializer_list<std::string_view> allowed) {
  if (setting.is_set() && std::ranges::count(allowed, setting.text()) == 0)
    setting.fail(fmt::format("'{}' is not supported", setting.text()));
}

void refuse_other_routing(const TextConfig& config) {
  const Routing routing = config.family->routing;
  if (routing == Routing::none) {
    for (const char* key : {"num_local_experts", "num_experts"}) refuse_if_on(config[key]);
  } else if (routing == Routing::deepseek_v3) {
    require_one_of(config["scoring_func"], {"sigmoid"});
    require_one_of(config["topk_method"], {"noaux_tc"});
  } else {
    require_one_of(config["scoring_func"], {"softmax"});
    require_one_of(config["topk_method"], {"greedy", "group_limited_greedy"});
  }
  if (config["moe_layer_freq"].real(1) != 1) refuse_if_on(config["moe_layer_freq"]);
  if (config["swiglu_limit"].real(7) != 7) config["swiglu_limit"].fail("only 7 is supported");
}

void refuse_other_arithmetic(const TextConfig& config) {
  const Family& family = *config.family;
  if (!family.runs) {
    config.file["model_type"].fail(fmt::format(
        "KV Lens can estimate memory and export configs for '{}' models, but cannot run them; {}",
        family.model_type, kCaptureScriptAdvice));
  }
  for (const char* key :
       {"quantization", "rope_interleaved", "rope_traditional", "attention_multiplier", "clip_qkv",
        "dual_chunk_attention_config", "use_bidirectional_attention", "no_rope_layers", "alibi"}) {
    refuse_if_on(config[key]);
  }
  if (!family.caps_scores) refuse_if_on(config["attn_logit_softcapping"]);
  if (!family.architecture->is_gemma) {
    refuse_if_on(config["query_pre_attn_scalar"]);
    refuse_if_on(config["final_logit_softcapping"]);
  }
  const Json code = config["auto_map"];
  if (code.is_set() &&
      (family.own_code.empty() || code.dump().find(family.own_code) == std::string::npos))
    refuse_if_on(code);
  if (config["is_causal"].is_false()) config["is_causal"].fail("only causal models are supported");
  refuse_other_routing(config);
}

Activation activation_of(const Json& setting) {
  static const std::map<std::string, Activation> known{{"silu", Activation::silu},
                                                       {"swish", Activation::silu},
                                                       {"gelu", Activation::gelu},
                                                       {"gelu_new", Activation::gelu_tanh},
                                                       {"gelu_pytorch_tanh", Activation::gelu_tanh},
                                                       {"relu", Activation::relu}};
  const auto found = known.find(setting.text());
  if (found == known.end()) setting.fail(fmt::format("'{}' is not supported", setting.text()));
  return found->second;
}

bool is_present(Presence rule, const Json& setting) {
  if (rule == Presence::never) refuse_if_on(setting);
  return rule == Presence::always || (rule == Presence::from_config && setting.flag(false));
}

}  // namespace

DecoderConfig read_decoder_config(const Json& file, std::string name) {
  const TextConfig config(file);
  const Family& family = *config.family;
  const Architecture& architecture = *family.architecture;
  refuse_other_arithmetic(config);

  DecoderConfig decoder;
  decoder.family = &family;
  decoder.quantization = read_weight_quantization(config);
  decoder.shape = read_model_shape(file, std::move(name));
  decoder.hidden = config.hidden();
  decoder.intermediate = config.intermediate();
  decoder.vocabulary = config.vocabulary();
  decoder.query_rank = config["q_lora_rank"].integer(1, kMaxWidth, 0);
  decoder.epsilon = config[architecture.keys.epsilon].positive();
  decoder.logit_cap = config["final_logit_softcapping"].positive(0);
  decoder.activation = activation_of(config[architecture.keys.activation]);
  decoder.qkv_bias = is_present(family.qkv_bias, config["attention_bias"]);
  decoder.output_bias = family.output_bias == Presence::always ||
                        (family.output_bias == Presence::from_config && decoder.qkv_bias);
  decoder.mlp_bias = is_present(family.mlp_bias, config["mlp_bias"]);
  decoder.query_key_norm = is_present(family.query_key_norm, config["use_qk_norm"]);
  decoder.ties_embeddings = config.ties_embeddings();
  decoder.moe = read_moe_config(config);
  if (architecture.names.position_embedding == nullptr) {
    const LayerShape& layer = decoder.shape.layers.front();
    decoder.full_rope = read_rope(config, layer.dim[layer.rotated_side()], false);
    decoder.sliding_rope = read_rope(config, layer.dim[layer.rotated_side()], true);
  }
  return decoder;
}

}  // namespace kvlens
