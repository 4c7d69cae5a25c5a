#include "core/model/torch/decoder_block.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/tensor.h>

#include <algorithm>

namespace kvlens {
namespace {

/// Bounds the attention mask and the MLP's activations, and the wait for Cancel.
int64_t tokens_per_piece(const at::Tensor& hidden) {
  return std::clamp<int64_t>(rows_per_pass(hidden.device()) / hidden.size(0), 1,
                             hidden.is_cuda() ? 2048 : 512);
}

at::Tensor activate(at::Tensor x, Activation activation) {
  switch (activation) {
    case Activation::gelu: return at::gelu_(x);
    case Activation::gelu_tanh: return at::gelu_(x, "tanh");
    case Activation::relu: return x.relu_();
    case Activation::silu: break;
  }
  return at::silu_(x);
}

}  // namespace

DecoderBlock::DecoderBlock(const DecoderConfig& config, const LayerShape& shape,
                           const LayerWeights& weights, at::TensorOptions options)
    : config_(config),
      shape_(shape),
      options_(options),
      frequencies_(at::tensor(config.rope_frequencies, options.dtype(at::kFloat))),
      attention_norm_(Parameters::load(weights.attention_norm, options)),
      query_norm_(Parameters::load(weights.query_norm, options)),
      key_norm_(Parameters::load(weights.key_norm, options)),
      attention_output_(load_map(weights.attention_output)),
      mlp_norm_(Parameters::load(weights.mlp_norm, options)),
      mlp_gate_(load_map(weights.mlp_gate)),
      mlp_up_(load_map(weights.mlp_up)),
      mlp_down_(load_map(weights.mlp_down)) {
  for (const Affine& map : weights.query_key_value) query_key_value_.push_back(load_map(map));
}

Parameters DecoderBlock::load_map(const std::optional<Affine>& stored) const {
  Parameters map = Parameters::load(stored, options_);
  if (stored && config_.family->architecture->inputs_first)
    map.weight = map.weight.t().contiguous();
  return map;
}

at::Tensor DecoderBlock::rotated(const at::Tensor& x, int64_t start) const {
  if (config_.rope_frequencies.empty()) return x;
  const at::Tensor angles =
      at::arange(start, start + x.size(2), frequencies_.options()).outer(frequencies_);
  const at::Tensor cos = angles.cos().to(options_);
  const at::Tensor sin = angles.sin().to(options_);
  at::Tensor turned = at::empty(x.sizes(), options_);
  const std::vector<at::Tensor> from = x.chunk(2, -1);
  std::vector<at::Tensor> to = turned.chunk(2, -1);
  at::mul_out(to[0], from[0], cos).addcmul_(from[1], sin, -1);
  at::mul_out(to[1], from[1], cos).addcmul_(from[0], sin);
  return turned;
}

at::Tensor DecoderBlock::self_attention(const at::Tensor& x, int64_t start, KvCache& cache) const {
  std::vector<at::Tensor> parts;
  for (const Parameters& map : query_key_value_) parts.push_back(linear(x, map));
  if (parts.size() == 1) {
    const int64_t dim = shape_.dim.key;
    parts = parts[0].split_with_sizes(
        {shape_.heads * dim, shape_.kv_heads * dim, shape_.kv_heads * dim}, -1);
  }
  for (at::Tensor& part : parts) part = part.unflatten(2, {-1, shape_.dim.key}).transpose(1, 2);

  const at::Tensor queries = rotated(norm(parts[0], query_norm_, config_), start);
  const at::Tensor keys = rotated(norm(parts[1], key_norm_, config_), start);
  const at::Tensor mixed = cache.store_and_attend(start, queries, {keys, parts[2]});
  return linear(mixed.transpose(1, 2).flatten(2), attention_output_);
}

at::Tensor DecoderBlock::mlp(const at::Tensor& x) const {
  const at::Tensor up = linear(x, mlp_up_);
  return linear(mlp_gate_.weight.defined()
                    ? activate(linear(x, mlp_gate_), config_.activation).mul_(up)
                    : activate(up, config_.activation),
                mlp_down_);
}

void DecoderBlock::advance(const at::Tensor& hidden, int64_t start, KvCache& cache,
                           const std::function<void()>& before_piece) const {
  for (const at::Tensor& piece : hidden.split(tokens_per_piece(hidden), 1)) {
    before_piece();
    piece.add_(self_attention(norm(piece, attention_norm_, config_), start, cache));
    piece.add_(mlp(norm(piece, mlp_norm_, config_)));
    start += piece.size(1);
  }
}

}  // namespace kvlens
