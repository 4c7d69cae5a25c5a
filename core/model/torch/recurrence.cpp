#include "core/model/torch/recurrence.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/softplus.h>
#include <ATen/ops/zeros.h>

#include <cmath>

namespace kvlens {
namespace {

/// Divides each vector along the last axis by sqrt(share · |x|² + epsilon), in place.
at::Tensor normalize(const at::Tensor& x, double share, double epsilon) {
  return x.mul_(at::linalg_vector_norm(x, 2, -1, /*keepdim=*/true)
                    .square_()
                    .mul_(share)
                    .add_(epsilon)
                    .rsqrt_());
}

}  // namespace

Recurrence::Recurrence(const RecurrenceConfig& config, const RecurrentWeights& weights,
                       at::TensorOptions options)
    : config_(config),
      columns_(weights.columns),
      output_projection_(weights.output_projection, options) {
  for (const LinearWeights& stored : weights.input_projections)
    input_projections_.emplace_back(stored, options);

  const at::TensorOptions floats = options.dtype(at::kFloat);
  const auto loaded_or_zeros = [&](const std::optional<StoredTensor>& stored, int64_t size) {
    return stored ? loaded_tensor(*stored, floats) : at::zeros({size}, floats);
  };
  const auto queries_first = [&](const at::Tensor& channels) {
    if (!config.is_mamba()) return channels;
    const std::vector<at::Tensor> parts =
        channels.split_with_sizes({config.value_width(), config.key_width(), config.key_width()});
    return at::cat({parts[2], parts[1], parts[0]});
  };
  taps_ = queries_first(loaded_tensor(weights.convolution, floats)).squeeze(1).t().contiguous();
  convolution_bias_ =
      queries_first(loaded_or_zeros(weights.convolution_bias, config.convolution_width()));
  decay_rates_ = loaded_tensor(weights.decay_rates, floats);
  if (weights.are_rates_logs) decay_rates_ = decay_rates_.exp().neg_();
  time_step_bias_ = loaded_tensor(weights.time_step_bias, floats);
  skip_ = loaded_or_zeros(weights.skip, config.value_heads);
  norm_weight_ =
      loaded_tensor(weights.norm, floats).repeat({config.is_mamba() ? 1 : config.value_heads});
}

Recurrence::Inputs Recurrence::project(const at::Tensor& x) const {
  std::vector<at::Tensor> projected;
  projected.reserve(input_projections_.size());
  for (const Linear& projection : input_projections_)
    projected.push_back(projection(x).contiguous());
  const auto view = [&](const ProjectedColumns& columns) {
    const at::Tensor& all = projected[columns.projection];
    return all.as_strided({x.size(0), x.size(1), config_.key_heads, columns.width},
                          {x.size(1) * all.size(2), all.size(2), columns.stride, 1},
                          all.storage_offset() + columns.first);
  };
  return {view(columns_.queries),      view(columns_.keys),       view(columns_.values),
          view(columns_.output_gates), view(columns_.time_steps), view(columns_.write_gates)};
}

Recurrence::ScanInputs Recurrence::convolve(const Inputs& inputs, at::Tensor& history) const {
  const int64_t tokens = inputs.keys.size(1);
  const int64_t past = history.size(1);
  const int64_t keys = config_.key_width();
  const at::Tensor window =
      at::empty({history.size(0), past + tokens, history.size(2)}, taps_.options());
  window.narrow(1, 0, past).copy_(history);
  const std::vector<at::Tensor> parts =
      window.narrow(1, past, tokens).split_with_sizes({keys, keys, config_.value_width()}, 2);
  parts[0].view_as(inputs.queries).copy_(inputs.queries);
  parts[1].view_as(inputs.keys).copy_(inputs.keys);
  parts[2].view_as(inputs.values).copy_(inputs.values);
  history = window.narrow(1, tokens, past).to(history.scalar_type(), false, /*copy=*/true);

  at::Tensor vectors = convolution_bias_.addcmul(window.narrow(1, 0, tokens), taps_[0]);
  for (int64_t tap = 1; tap <= past; ++tap)
    vectors.addcmul_(window.narrow(1, tap, tokens), taps_[tap]);
  at::silu_(vectors);
  const at::Tensor steps = at::softplus(time_step_bias_.add(inputs.time_steps.flatten(2)));
  if (config_.is_mamba()) return {vectors, steps.mul(decay_rates_), steps};

  normalize(vectors.narrow(2, 0, 2 * keys).unflatten(2, {-1, config_.key_dim}), 1, 1e-6);
  vectors.narrow(2, 0, keys).div_(std::sqrt(config_.key_dim));
  return {vectors, steps.mul(decay_rates_), inputs.write_gates.flatten(2).to(at::kFloat).sigmoid()};
}

at::Tensor Recurrence::scan(const ScanInputs& inputs, at::Tensor& matrices) const {
  const int64_t keys = config_.key_width();
  const int64_t group = config_.value_heads / config_.key_heads;
  const auto by_value_head = [&](int64_t first) {
    const at::Tensor heads =
        inputs.vectors.narrow(2, first, keys).unflatten(2, {-1, 1, config_.key_dim});
    return config_.has_tiled_heads ? heads.repeat({1, 1, group, 1, 1})
                                   : heads.repeat_interleave(group, 2);
  };
  const at::Tensor q = by_value_head(0), k = by_value_head(keys);
  const at::Tensor v = inputs.vectors.slice(2, 2 * keys).unflatten(2, {-1, 1, config_.value_dim});
  const at::Tensor outputs = v.mul(skip_.view({-1, 1, 1}));
  matrices = matrices.view({q.size(0), -1, config_.key_dim, config_.value_dim});
  for (int64_t t = 0; t < q.size(1); ++t) {
    const auto gate = [&](const at::Tensor& all) {
      return all.select(1, t).unflatten(1, {-1, 1, 1});
    };
    matrices = matrices.mul(gate(inputs.log_decays).exp());
    at::Tensor written = v.select(1, t);
    if (!config_.is_mamba()) written = written.sub(k.select(1, t).matmul(matrices));
    matrices.addcmul_(k.select(1, t).mT(), written.mul(gate(inputs.write_strengths)));
    outputs.select(1, t).add_(q.select(1, t).matmul(matrices));
  }
  return outputs.flatten(2);
}

at::Tensor Recurrence::gated_norm(const at::Tensor& outputs, const at::Tensor& gates) const {
  const at::Tensor factors = at::silu(gates.to(at::kFloat)).flatten(2);
  // Mamba gates first, and normalizes the heads of a group together.
  const int64_t size = config_.is_mamba() ? gates.size(3) : config_.value_dim;
  if (config_.is_mamba()) outputs.mul_(factors);
  normalize(outputs.unflatten(2, {-1, size}), 1.0 / static_cast<double>(size), config_.epsilon);
  if (!config_.is_mamba()) outputs.mul_(factors);
  return outputs.mul_(norm_weight_).to(gates.scalar_type());
}

at::Tensor Recurrence::operator()(const at::Tensor& x, RecurrentState& state) const {
  if (!state.matrices.defined()) {
    state.convolution = at::zeros(
        {x.size(0), config_.convolution_taps - 1, config_.convolution_width()}, x.options());
    state.matrices = at::zeros(
        {x.size(0), config_.value_heads, config_.key_dim * config_.value_dim}, taps_.options());
  }
  const Inputs inputs = project(x);
  const at::Tensor outputs = scan(convolve(inputs, state.convolution), state.matrices);
  return output_projection_(gated_norm(outputs, inputs.output_gates));
}

}  // namespace kvlens
