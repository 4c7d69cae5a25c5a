#include "core/model/config/recurrence_config.h"

#include <fmt/core.h>

#include "core/base/model_shape.h"

namespace kvlens {
namespace {

constexpr int64_t kMostConvolutionTaps = 64;

void read_recurrent_heads(const Json& key_heads, int64_t usual_key_heads, const Json& value_heads,
                          int64_t usual_value_heads, RecurrenceConfig& mixer) {
  mixer.key_heads = key_heads.integer(1, kMaxHeads, usual_key_heads);
  mixer.value_heads = value_heads.integer(1, kMaxHeads, usual_value_heads);
  if (mixer.value_heads % mixer.key_heads != 0) {
    value_heads.fail(fmt::format("{} heads cannot be divided among {} groups", mixer.value_heads,
                                 mixer.key_heads));
  }
}

void expect_silu(const Json& activation, RecurrenceConfig& mixer) {
  const std::string name = activation.text("silu");
  if (name != "silu" && name != "swish") mixer.unsupported = activation;
}

void read_delta_net(const TextConfig& config, RecurrenceConfig& mixer) {
  read_recurrent_heads(config["linear_num_key_heads"], 16, config["linear_num_value_heads"], 32,
                       mixer);
  mixer.key_dim = config["linear_key_head_dim"].integer(1, kMaxHeadDim, 128);
  mixer.value_dim = config["linear_value_head_dim"].integer(1, kMaxHeadDim, 128);
  mixer.convolution_taps = config["linear_conv_kernel_dim"].integer(1, kMostConvolutionTaps, 4);
  mixer.has_tiled_heads = config["linear_value_heads_tiled"].flag(false);
  mixer.epsilon = config["rms_norm_eps"].positive(1e-6);
  mixer.state_number_bytes = config["mamba_ssm_dtype"].text("") == "float32" ? 4 : 2;
  expect_silu(config["hidden_act"], mixer);
  expect_silu(config["output_gate_type"], mixer);
}

void read_mamba(const TextConfig& config, RecurrenceConfig& mixer) {
  const auto renamed = [&](const char* older, const char* key) {
    return config[config[older].is_set() ? older : key];
  };
  read_recurrent_heads(renamed("mamba_n_groups", "n_groups"), 8, config["mamba_num_heads"], 128,
                       mixer);
  mixer.key_dim = config["ssm_state_size"].integer(1, kMaxHeadDim, 128);
  mixer.value_dim = config["mamba_head_dim"].integer(1, kMaxHeadDim, 64);
  mixer.convolution_taps =
      renamed("mamba_d_conv", "conv_kernel").integer(1, kMostConvolutionTaps, 4);
  mixer.has_projection_bias = config["use_bias"].flag(false);
  mixer.has_convolution_bias = renamed("mamba_conv_bias", "use_conv_bias").flag(true);
  mixer.epsilon = config["layer_norm_epsilon"].positive(1e-5);
  mixer.state_number_bytes = config["mamba_ssm_cache_dtype"].text("float32") == "float32" ? 4 : 2;
  expect_silu(config["mamba_hidden_act"], mixer);
}

}  // namespace

std::string_view RecurrenceConfig::name() const {
  if (kind == RecurrenceKind::none) return "";
  return is_mamba() ? "Mamba-2" : "Gated DeltaNet";
}

int64_t RecurrenceConfig::state_bytes() const {
  return convolution_values() * 2 + state_values() * state_number_bytes;
}

std::vector<std::pair<std::string, int64_t>> RecurrenceConfig::matrices() const {
  const int64_t qkv = hidden * convolution_width();
  const int64_t z = hidden * value_width();
  const int64_t gate = hidden * value_heads;
  switch (kind) {
    case RecurrenceKind::gated_delta_net:
      return {{"in_proj_qkv", qkv},
              {"in_proj_z", z},
              {"in_proj_b", gate},
              {"in_proj_a", gate},
              {"out_proj", z}};
    case RecurrenceKind::fused_gated_delta_net:
      return {{"in_proj_qkvz", qkv + z}, {"in_proj_ba", 2 * gate}, {"out_proj", z}};
    case RecurrenceKind::mamba2: return {{"in_proj", z + qkv + gate}, {"out_proj", z}};
    case RecurrenceKind::none: break;
  }
  return {};
}

RecurrenceConfig read_recurrence_config(const TextConfig& config) {
  RecurrenceConfig mixer{.kind = config.family->recurrence};
  if (mixer.kind == RecurrenceKind::none) return mixer;
  mixer.hidden = config.hidden();
  (mixer.is_mamba() ? read_mamba : read_delta_net)(config, mixer);
  return mixer;
}

}  // namespace kvlens
