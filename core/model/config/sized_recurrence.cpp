#include "core/model/config/sized_recurrence.h"

#include "core/model/config/recurrence_config.h"

namespace kvlens {
namespace {

/// A gated delta net whose gates have a value for each channel, from low-rank projections.
SizedRecurrence kimi_delta_attention(const TextConfig& config) {
  const Json own = config["linear_attn_config"];
  const auto size = [&](const char* key, const char* flat_key, int64_t usual) {
    return (own[key].is_set() ? own[key] : config[flat_key]).integer(1, kMaxHeadDim, usual);
  };
  const int64_t dim = size("head_dim", "linear_head_dim", 128);
  const int64_t width = size("num_heads", "linear_num_heads", 32) * dim;
  const int64_t taps = size("short_conv_kernel_size", "linear_conv_kernel_dim", 4);
  const int64_t whole = config.hidden() * width;
  const int64_t low_rank = (config.hidden() + width) * dim;
  const StateValues state{3 * width * (taps - 1), width * dim};
  return {"Kimi Delta Attention",
          state,
          2 * state.convolution + 4 * state.matrix,
          {{"q_proj", whole},
           {"k_proj", whole},
           {"v_proj", whole},
           {"f_b_proj", low_rank},
           {"g_b_proj", own["use_full_rank_gate"].flag(false) ? whole : low_rank},
           {"o_proj", whole}}};
}

}  // namespace

SizedRecurrence sized_recurrence(const TextConfig& config) {
  if (config.family->layer_pattern == LayerPattern::listed_recur)
    return kimi_delta_attention(config);
  const RecurrenceConfig mixer = read_recurrence_config(config);
  return {std::string(mixer.name()),
          {mixer.convolution_values(), mixer.state_values()},
          mixer.state_bytes(),
          mixer.matrices()};
}

}  // namespace kvlens
