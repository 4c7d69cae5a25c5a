#include "core/model/torch/decoder_block.h"

#include <ATen/ops/aminmax.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/tensor.h>

#include <cmath>

namespace kvlens {
namespace {

at::Tensor activate(const at::Tensor& x, Activation activation) {
  switch (activation) {
    case Activation::gelu: return at::gelu(x);
    case Activation::gelu_tanh: return at::gelu(x, "tanh");
    case Activation::relu: return x.relu();
    case Activation::silu: break;
  }
  return at::silu(x);
}

}  // namespace

at::ScalarType scalar_type(DType dtype) {
  if (dtype == DType::float32) return at::kFloat;
  return dtype == DType::float16 ? at::kHalf : at::kBFloat16;
}

at::Tensor mapped_tensor(const StoredTensor& stored) {
  const SharedBytes data = stored.aligned();
  return at::from_blob(
      const_cast<char*>(data.bytes.data()), stored.shape, [owner = data.storage](void*) {},
      at::TensorOptions(scalar_type(stored.float_type())));
}

bool is_finite(const at::Tensor& tensor) {
  const auto [low, high] = at::aminmax(tensor);
  return std::isfinite(low.item<double>()) && std::isfinite(high.item<double>());
}

void check_finite(const at::Tensor& tensor, const StoredTensor& stored) {
  if (!is_finite(tensor)) stored.fail("it holds NaN or infinity");
}

DecoderBlock::DecoderBlock(const DecoderConfig& config, const LayerShape& shape,
                           const LayerWeights& weights, at::TensorOptions options)
    : config_(config),
      shape_(shape),
      options_(options),
      frequencies_(at::tensor(config.rope_frequencies, options.dtype(at::kFloat))),
      attention_norm_(load(weights.attention_norm)),
      query_norm_(load(weights.query_norm)),
      key_norm_(load(weights.key_norm)),
      attention_output_(load(weights.attention_output)),
      mlp_norm_(load(weights.mlp_norm)),
      mlp_gate_(load(weights.mlp_gate)),
      mlp_up_(load(weights.mlp_up)),
      mlp_down_(load(weights.mlp_down)) {
  for (const Affine& map : weights.query_key_value) query_key_value_.push_back(load(map));
}

DecoderBlock::Parameters DecoderBlock::load(const std::optional<Affine>& stored) const {
  const auto on_device = [&](const StoredTensor& tensor) {
    const at::Tensor moved = mapped_tensor(tensor).to(options_.device());
    check_finite(moved, tensor);
    return moved.to(options_);
  };
  if (!stored) return {};
  return {on_device(stored->weight), stored->bias ? on_device(*stored->bias) : at::Tensor()};
}

at::Tensor DecoderBlock::linear(const at::Tensor& x, const Parameters& map) const {
  return at::linear(x, config_.family->architecture->inputs_first ? map.weight.t() : map.weight,
                    map.bias);
}

at::Tensor DecoderBlock::norm(const at::Tensor& x, const Parameters& gain) const {
  if (!gain.weight.defined()) return x;
  if (config_.family->architecture->layer_norm) {
    return at::layer_norm(x, {x.size(-1)}, gain.weight, gain.bias, config_.epsilon);
  }
  const at::Tensor wide = x.to(at::kFloat);
  const at::Tensor inverse_rms = wide.square().mean(-1, true).add(config_.epsilon).rsqrt();
  return wide.mul(inverse_rms).to(options_).mul(gain.weight);
}

at::Tensor DecoderBlock::rotated(const at::Tensor& x, int64_t start) const {
  if (config_.rope_frequencies.empty()) return x;
  const at::Tensor angles =
      at::arange(start, start + x.size(1), frequencies_.options()).outer(frequencies_);
  const at::Tensor cos = angles.cos().to(options_);
  const at::Tensor sin = angles.sin().to(options_);
  const std::vector<at::Tensor> halves = x.chunk(2, -1);
  return at::cat(
      {halves[0].mul(cos).sub(halves[1].mul(sin)), halves[1].mul(cos).add(halves[0].mul(sin))}, -1);
}

at::Tensor DecoderBlock::attend(const at::Tensor& queries, const BySide<at::Tensor>& cache,
                                int64_t start) const {
  const AttentionSpec& spec = shape_.attention;
  const int64_t first = spec.visible(start).begin;
  const int64_t end = start + queries.size(1);
  const at::TensorOptions integers = options_.dtype(at::kLong);
  const at::Tensor positions = at::arange(start, end, integers).unsqueeze(1);
  const at::Tensor tokens = at::arange(first, end, integers);
  at::Tensor visible = tokens.le(positions);
  if (spec.window > 0) visible.logical_and_(tokens.gt(positions.sub(spec.window)));

  // KV heads become the batch, so that a group shares its keys without a copy.
  const int64_t group = shape_.heads / shape_.kv_heads;
  const auto shared = [&](const at::Tensor& side) {
    return side.slice(1, first, end).unsqueeze(1).expand({-1, group, -1, -1});
  };
  return at::scaled_dot_product_attention(queries.unflatten(0, {shape_.kv_heads, group}),
                                          shared(cache.key), shared(cache.value), visible, 0.0,
                                          false, spec.scale)
      .flatten(0, 1);
}

at::Tensor DecoderBlock::self_attention(const at::Tensor& x, int64_t start, KvCache& cache) const {
  std::vector<at::Tensor> parts;
  for (const Parameters& map : query_key_value_) parts.push_back(linear(x, map));
  if (parts.size() == 1) {
    const int64_t dim = shape_.dim.key;
    parts = parts[0].split_with_sizes(
        {shape_.heads * dim, shape_.kv_heads * dim, shape_.kv_heads * dim}, -1);
  }
  for (at::Tensor& part : parts) part = part.unflatten(1, {-1, shape_.dim.key}).transpose(0, 1);

  const at::Tensor queries = rotated(norm(parts[0], query_norm_), start);
  const at::Tensor keys = rotated(norm(parts[1], key_norm_), start);
  const at::Tensor mixed = attend(queries, cache.update(start, queries, {keys, parts[2]}), start);
  return linear(mixed.transpose(0, 1).flatten(1), attention_output_);
}

at::Tensor DecoderBlock::mlp(const at::Tensor& x) const {
  const at::Tensor up = linear(x, mlp_up_);
  return linear(mlp_gate_.weight.defined()
                    ? activate(linear(x, mlp_gate_), config_.activation).mul(up)
                    : activate(up, config_.activation),
                mlp_down_);
}

at::Tensor DecoderBlock::forward(const at::Tensor& hidden, int64_t start, KvCache& cache) const {
  const at::Tensor mixed = hidden.add(self_attention(norm(hidden, attention_norm_), start, cache));
  return mixed.add(mlp(norm(mixed, mlp_norm_)));
}

}  // namespace kvlens
