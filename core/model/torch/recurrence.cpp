#include "core/model/torch/recurrence.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/softplus.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/model/kernels/recurrence_on_gpu.h"

namespace kvlens {
namespace {

#ifdef KVLENS_MODEL_KERNELS
constexpr bool kHasRecurrenceKernels = true;
#else
constexpr bool kHasRecurrenceKernels = false;
#endif

/// With fewer tokens, most of a chunk would be padding.
constexpr int64_t kFewestTokensForChunks = 8;

/// Of [batch, tokens, heads, dim], as [heads, all tokens, dim]. Its sequences must be adjacent.
TensorView heads_of(const at::Tensor& tensor) {
  TensorView view = view_of(tensor);
  view.extent = {tensor.size(2), tensor.size(0) * tensor.size(1), tensor.size(3)};
  view.head_stride = tensor.stride(2);
  return view;
}

/// The columns of dense [batch, tokens, channels], as [batch, tokens, heads, width].
at::Tensor columns_of(const at::Tensor& all, const ProjectedColumns& columns, int64_t heads) {
  return all.as_strided({all.size(0), all.size(1), heads, columns.width},
                        {all.size(1) * all.size(2), all.size(2), columns.stride, 1},
                        all.storage_offset() + columns.first);
}

/// Divides each vector along the last axis by sqrt(share · |x|² + epsilon), in place.
at::Tensor normalize(const at::Tensor& x, double share, double epsilon) {
  return x.mul_(at::linalg_vector_norm(spare(x), 2, -1, /*keepdim=*/true)
                    .square()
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
    return columns_of(projected[columns.projection], columns, config_.key_heads);
  };
  return {view(columns_.queries),      view(columns_.keys),       view(columns_.values),
          view(columns_.output_gates), view(columns_.time_steps), view(columns_.write_gates)};
}

bool Recurrence::can_fuse(const Inputs& inputs) const {
  const auto lies_on_16_bytes = [](const at::Tensor& input) {
    return (input.storage_offset() | input.stride(1) | input.stride(2)) % 8 == 0;
  };
  return inputs.keys.is_cuda() && !inputs.keys.requires_grad() &&
         inputs.keys.scalar_type() != at::kFloat && config_.convolution_taps == gpu::kFusedTaps &&
         config_.key_dim == gpu::kFusedKeyDim && config_.value_dim % gpu::kFusedValueStep == 0 &&
         norm_size() <= gpu::kMostFusedNormSize &&
         std::ranges::all_of(
             std::array{inputs.queries, inputs.keys, inputs.values, inputs.output_gates},
             lies_on_16_bytes);
}

Recurrence::ScanInputs Recurrence::convolve(const Inputs& inputs, at::Tensor& history) const {
  const int64_t tokens = inputs.keys.size(1);
  const int64_t past = history.size(1);
  const int64_t keys = config_.key_width();
  const at::Tensor window =
      at::empty({history.size(0), past + tokens, history.size(2)}, taps_.options());
  window.narrow(1, 0, past).copy_(history);
  for (int64_t first = 0; const at::Tensor& input : {inputs.queries, inputs.keys, inputs.values}) {
    const int64_t width = input.size(2) * input.size(3);
    window.narrow(1, past, tokens).narrow(2, first, width).view_as(input).copy_(input);
    first += width;
  }
  history = window.narrow(1, tokens, past).to(history.scalar_type(), false, /*copy=*/true);

  at::Tensor vectors = convolution_bias_.addcmul(window.narrow(1, 0, tokens), taps_[0]);
  for (int64_t tap = 1; tap <= past; ++tap)
    vectors.addcmul_(window.narrow(1, tap, tokens), taps_[tap]);
  at::silu_(vectors);
  const at::Tensor steps = at::softplus(time_step_bias_.add(inputs.time_steps.flatten(2)));
  if (config_.is_mamba()) return {vectors, steps.mul(decay_rates_), steps};

  normalize(vectors.narrow(2, 0, 2 * keys).unflatten(2, {-1, config_.key_dim}), 1,
            kUnitLengthEpsilon);
  vectors.narrow(2, 0, keys).div_(std::sqrt(config_.key_dim));
  return {vectors, steps.mul(decay_rates_), inputs.write_gates.flatten(2).to(at::kFloat).sigmoid()};
}

Recurrence::ScanInputs Recurrence::convolve_fused(const Inputs& inputs, at::Tensor& history) const {
  const int64_t batch = inputs.keys.size(0);
  const int64_t tokens = inputs.keys.size(1);
  const at::Tensor before = std::exchange(history, at::empty(history.sizes(), history.options()));
  ScanInputs made{at::empty({batch, tokens, config_.convolution_width()}, history.options()),
                  at::empty({batch, tokens, config_.value_heads}, taps_.options()),
                  at::empty({batch, tokens, config_.value_heads}, taps_.options())};
  if constexpr (kHasRecurrenceKernels) {
    gpu::run(gpu::FusedConvolution{.sequences = batch,
                                   .tokens = tokens,
                                   .queries = heads_of(inputs.queries),
                                   .keys = heads_of(inputs.keys),
                                   .values = heads_of(inputs.values),
                                   .time_steps = heads_of(inputs.time_steps),
                                   .write_gates = heads_of(inputs.write_gates),
                                   .taps = taps_.data_ptr<float>(),
                                   .bias = convolution_bias_.data_ptr<float>(),
                                   .decay_rates = decay_rates_.data_ptr<float>(),
                                   .time_step_bias = time_step_bias_.data_ptr<float>(),
                                   .history = before.data_ptr(),
                                   .new_history = history.data_ptr(),
                                   .vectors = made.vectors.data_ptr(),
                                   .log_decays = made.log_decays.data_ptr<float>(),
                                   .write_strengths = made.write_strengths.data_ptr<float>(),
                                   .has_delta_rule = !config_.is_mamba()});
  }
  return made;
}

at::Tensor Recurrence::scan(const ScanInputs& inputs, at::Tensor& matrices) const {
  const at::Tensor& vectors = inputs.vectors;
  if (vectors.requires_grad()) return scan_with_autograd(inputs, matrices);
  const auto heads_in = [](const at::Tensor& all, int64_t first, int64_t heads, int64_t dim) {
    return heads_of(columns_of(all, {.first = first, .width = dim, .stride = dim}, heads));
  };
  const at::Tensor before =
      std::exchange(matrices, at::empty(matrices.sizes(), matrices.options()));
  at::Tensor outputs =
      at::empty({vectors.size(0), vectors.size(1), config_.value_width()}, vectors.options());
  const int64_t keys = config_.key_width();
  const RecurrentScan work{
      .sequences = vectors.size(0),
      .tokens = vectors.size(1),
      .queries = heads_in(vectors, 0, config_.key_heads, config_.key_dim),
      .keys = heads_in(vectors, keys, config_.key_heads, config_.key_dim),
      .values = heads_in(vectors, 2 * keys, config_.value_heads, config_.value_dim),
      .outputs = heads_in(outputs, 0, config_.value_heads, config_.value_dim),
      .log_decays = inputs.log_decays.data_ptr<float>(),
      .write_strengths = inputs.write_strengths.data_ptr<float>(),
      .skips = skip_.data_ptr<float>(),
      .states = before.data_ptr<float>(),
      .new_states = matrices.data_ptr<float>(),
      .has_delta_rule = !config_.is_mamba(),
      .has_tiled_heads = config_.has_tiled_heads};
  if constexpr (kHasRecurrenceKernels) {
    if (vectors.scalar_type() != at::kFloat && work.tokens >= kFewestTokensForChunks) {
      const at::Tensor scratch =
          at::empty({gpu::chunk_scratch_bytes(work)}, vectors.options().dtype(at::kByte));
      gpu::run_in_chunks(work, scratch.data_ptr());
    } else if (vectors.is_cuda()) {
      gpu::run(work);
    }
  }
  if (!vectors.is_cuda()) cpu::run(work);
  return outputs;
}

at::Tensor Recurrence::gated_norm(const at::Tensor& outputs, const at::Tensor& gates) const {
  const at::Tensor factors = at::silu(gates.to(at::kFloat)).flatten(2);
  if (config_.is_mamba()) outputs.mul_(factors);
  normalize(outputs.unflatten(2, {-1, norm_size()}), 1.0 / static_cast<double>(norm_size()),
            config_.epsilon);
  if (!config_.is_mamba()) outputs.mul_(factors);
  return outputs.mul_(norm_weight_).to(gates.scalar_type());
}

at::Tensor Recurrence::gated_norm_fused(const at::Tensor& outputs, const at::Tensor& gates) const {
  if constexpr (kHasRecurrenceKernels) {
    gpu::run(gpu::FusedGatedNorm{.outputs = outputs.data_ptr(),
                                 .gates = heads_of(gates),
                                 .weight = norm_weight_.data_ptr<float>(),
                                 .size = static_cast<int>(norm_size()),
                                 .epsilon = static_cast<float>(config_.epsilon),
                                 .gates_first = config_.is_mamba()});
  }
  return outputs;
}

at::Tensor Recurrence::operator()(const at::Tensor& x, RecurrentState& state) const {
  if (!state.matrices.defined()) {
    state.convolution = at::zeros(
        {x.size(0), config_.convolution_taps - 1, config_.convolution_width()}, x.options());
    state.matrices = at::zeros({x.size(0), config_.state_values()}, taps_.options());
  }
  const Inputs inputs = project(x);
  const bool fuses = can_fuse(inputs);
  const at::Tensor outputs =
      scan(fuses ? convolve_fused(inputs, state.convolution) : convolve(inputs, state.convolution),
           state.matrices);
  return output_projection_(fuses ? gated_norm_fused(outputs, inputs.output_gates)
                                  : gated_norm(outputs, inputs.output_gates));
}

}  // namespace kvlens
