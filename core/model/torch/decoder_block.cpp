#include "core/model/torch/decoder_block.h"

#include <algorithm>

namespace kvlens {
namespace {

/// Rows times the square of their width: what two cores get through in about half a second.
constexpr int64_t kWorkPerChunk = int64_t{1} << 32;

/// Bounds the activations, and the wait for Cancel. MLA's queries are many times the usual size.
int64_t tokens_per_chunk(const at::Tensor& hidden, bool is_mla) {
  int64_t rows = rows_per_pass(hidden.device()) / (is_mla ? 4 : 1);
  if (!hidden.is_cuda())
    rows = std::clamp<int64_t>(kWorkPerChunk / hidden.size(2) / hidden.size(2), 1, rows);
  return std::clamp<int64_t>(rows / hidden.size(0), 1, hidden.is_cuda() ? rows : 512);
}

}  // namespace

DecoderBlock::DecoderBlock(const DecoderConfig& config, LayerIndex index,
                           const LayerWeights& weights, at::TensorOptions options,
                           bool keeps_experts)
    : config_(config),
      index_(index),
      is_mla_(weights.attention && weights.attention->latent),
      mixer_norm_(weights.mixer_norm, config, options),
      mixer_output_norm_(weights.mixer_output_norm, config, options),
      mlp_output_norm_(weights.mlp_output_norm, config, options) {
  if (const std::optional<CacheSlot> slot = config.shape.slot_read_by(index);
      slot && weights.attention) {
    const LayerShape& shape = config.shape.layers[*slot];
    attention_ = is_mla_
                     ? make_latent_attention(config, shape, *weights.attention, options)
                     : make_multi_head_attention(config, index, shape, *weights.attention, options);
  }
  if (weights.recurrence) recurrence_.emplace(config.recurrence, *weights.recurrence, options);
  if (weights.dense) {
    dense_norm_ = {weights.dense->norm, config, options};
    dense_output_norm_ = {weights.dense->output_norm, config, options};
    dense_.emplace(weights.dense->mlp, config.activation, options);
  }
  if (weights.moe) moe_.emplace(config, *weights.moe, options, keeps_experts);
  if (weights.layer_input) {
    layer_input_gate_ = {weights.layer_input->gate, options};
    layer_input_projection_ = {weights.layer_input->projection, options};
    layer_input_norm_ = {weights.layer_input->norm, config, options};
  }
  if (weights.output_scale) output_scale_ = loaded_tensor(*weights.output_scale, options);
}

at::Tensor DecoderBlock::mix(const at::Tensor& hidden, Positions positions,
                             MixerMemory memory) const {
  const at::Tensor x = mixer_norm_(hidden);
  return mixer_output_norm_(recurrence_ ? (*recurrence_)(x, *memory.state)
                                        : (*attention_)(x, positions, *memory.cache));
}

at::Tensor DecoderBlock::feed_forward(const at::Tensor& hidden, const at::Tensor& routed) const {
  at::Tensor sum;
  if (moe_) sum = moe_->output(hidden, routed);
  if (dense_) {
    const at::Tensor own = dense_output_norm_((*dense_)(dense_norm_(hidden)));
    sum = moe_ ? sum.add_(own) : own;
  }
  return mlp_output_norm_(sum);
}

at::Tensor DecoderBlock::from_layer_input(const at::Tensor& hidden,
                                          const at::Tensor& embedding) const {
  return layer_input_norm_(layer_input_projection_(
      activate(layer_input_gate_(hidden), config_.activation).mul_(embedding)));
}

void DecoderBlock::forward(const at::Tensor& hidden, const TokenInputs& tokens, MixerMemory memory,
                           const std::function<void()>& before_chunk) const {
  const int64_t step = tokens_per_chunk(hidden, is_mla_);
  const auto chunk_of = [=](const at::Tensor& all, int64_t first) {
    return all.defined() ? all.slice(1, first, first + step) : all;
  };
  for (int64_t first = 0; (attention_ || recurrence_) && first < hidden.size(1); first += step) {
    before_chunk();
    const at::Tensor chunk = chunk_of(hidden, first);
    const at::Tensor mixed =
        mix(chunk, {tokens.positions.start + first, tokens.positions.ragged}, memory);
    chunk.add_(config_.is_parallel ? mixed.add_(feed_forward(chunk, {})) : mixed);
  }
  if (config_.is_parallel || (!dense_ && !moe_)) return;

  const at::Tensor routed = moe_ ? moe_->routed(hidden, before_chunk) : at::Tensor();
  for (int64_t first = 0; first < hidden.size(1); first += step) {
    before_chunk();
    const at::Tensor chunk = chunk_of(hidden, first);
    chunk.add_(feed_forward(chunk, chunk_of(routed, first)));
    if (tokens.by_layer.defined())
      chunk.add_(
          from_layer_input(chunk, chunk_of(tokens.by_layer, first).select(2, to_int(index_))));
    if (output_scale_.defined()) chunk.mul_(output_scale_);
  }
}

}  // namespace kvlens
