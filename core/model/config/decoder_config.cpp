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
  } else if (routing == Routing::deepseek_v3 || routing == Routing::minimax ||
             routing == Routing::nemotron) {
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
  config.check_runs();
  for (const char* key :
       {"quantization", "rope_interleaved", "rope_traditional", "attention_multiplier", "clip_qkv",
        "dual_chunk_attention_config", "alibi"}) {
    refuse_if_on(config[key]);
  }
  // Among text tokens, "vision" leaves attention causal.
  if (const Json sides = config["use_bidirectional_attention"];
      !sides.is_text() || sides.text() != "vision")
    refuse_if_on(sides);
  if (family.rope != RopeUse::listed_layers) refuse_if_on(config["no_rope_layers"]);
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
                                                       {"gelu_fast", Activation::gelu_tanh},
                                                       {"relu", Activation::relu},
                                                       {"relu2", Activation::squared_relu}};
  const auto found = known.find(setting.text());
  if (found == known.end()) setting.fail(fmt::format("'{}' is not supported", setting.text()));
  return found->second;
}

bool is_present(Presence rule, const Json& setting) {
  if (rule == Presence::never) refuse_if_on(setting);
  return rule == Presence::always || (rule == Presence::from_config && setting.flag(false));
}

void read_attention_settings(const TextConfig& config, DecoderConfig& decoder) {
  const Family& family = *config.family;
  decoder.query_rank = config["q_lora_rank"].integer(1, kMaxWidth, 0);
  decoder.qkv_bias = is_present(family.qkv_bias, config["attention_bias"]);
  decoder.output_bias = family.output_bias == Presence::always ||
                        (family.output_bias == Presence::from_config && decoder.qkv_bias);
  decoder.query_key_norm = is_present(family.query_key_norm, config["use_qk_norm"]);
  decoder.qkv_by_head = family.architecture->qkv_by_head && config["qkv_by_head"].flag(true);
  decoder.gates_attention = family.gates_attention && config["attn_output_gate"].flag(true);
  decoder.full_layers_lack_values =
      family.normalizes_values && config["attention_k_eq_v"].flag(false);
  decoder.ropes.resize(decoder.shape.layer_count);
  for (const LayerShape& layer : decoder.shape.layers)
    decoder.ropes[layer.index] = read_rope(config, layer);
}

void read_layer_inputs(const TextConfig& config, DecoderConfig& decoder) {
  decoder.layer_input_width = config["hidden_size_per_layer_input"].integer(0, kMaxWidth, 0);
  if (decoder.layer_input_width == 0) return;
  decoder.layer_input_vocabulary =
      config["vocab_size_per_layer_input"].integer(decoder.vocabulary, kMaxWidth);
}

}  // namespace

int64_t DecoderConfig::expert_parameters() const {
  return (family->architecture->moe.gate != nullptr ? 3 : 2) * moe.expert_width *
         (moe.latent_width > 0 ? moe.latent_width : hidden);
}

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
  decoder.vocabulary = config.vocabulary();
  decoder.ties_embeddings = config.ties_embeddings();
  // A GGUF has the 1 added already.
  decoder.norm =
      architecture.norm == NormKind::zero_centred_rms && config["norm_gains_are_stored"].flag(false)
          ? NormKind::rms
          : architecture.norm;
  decoder.epsilon = config[architecture.keys.epsilon].positive();
  decoder.logit_cap = config["final_logit_softcapping"].positive(0);
  decoder.mlp_bias = is_present(family.mlp_bias, config["mlp_bias"]);
  decoder.is_parallel = architecture.may_be_parallel && config["use_parallel_residual"].flag(false);
  decoder.moe = read_moe_config(config);
  decoder.activation = activation_of(config[architecture.keys.activation]);
  if (decoder.moe.is_clamped) decoder.activation = Activation::clamped_swiglu;
  decoder.mlp_widths = read_mlp_widths(config, decoder.moe);
  decoder.recurrence = read_recurrence_config(config);
  if (decoder.recurrence.unsupported)
    decoder.recurrence.unsupported->fail("recurrent layers run only with silu");
  read_attention_settings(config, decoder);
  if (family.has_layer_inputs) read_layer_inputs(config, decoder);
  return decoder;
}

}  // namespace kvlens
