#pragma once

#include <ATen/core/Tensor.h>

#include "core/model/torch/linear.h"
#include "core/model/weights/recurrent_weights.h"

namespace kvlens {

/// What a batch of sequences carries from one call to the next. It starts empty. A call replaces
/// its tensors and never writes into them, so a copy is a snapshot.
struct RecurrentState {
  at::Tensor convolution;  ///< the latest inputs: [batch, taps - 1, channels]
  at::Tensor matrices;     ///< one for each sequence and head, in float32
};

/// A layer's gated delta net or Mamba-2 mixer, from its input projections to its output's.
class Recurrence {
 public:
  Recurrence(const RecurrenceConfig& config, const RecurrentWeights& weights,
             at::TensorOptions options);

  /// Of normed [batch, tokens, hidden] states, which follow those that `state` has seen.
  at::Tensor operator()(const at::Tensor& x, RecurrentState& state) const;

 private:
  /// Each is [batch, tokens, key heads, width].
  using Inputs = RecurrentInputs<at::Tensor>;

  /// What the scan reads. The gates are [batch, tokens, value heads], in float32.
  struct ScanInputs {
    at::Tensor vectors;  ///< [batch, tokens, channels]: queries, keys and values
    at::Tensor log_decays;
    at::Tensor write_strengths;
  };

  Inputs project(const at::Tensor& x) const;
  /// Whether the CUDA kernels for the usual sizes and 16-bit types can take these.
  bool can_fuse(const Inputs& inputs) const;
  // The general path works in float32, and the fused one in the inputs' type.
  ScanInputs convolve(const Inputs& inputs, at::Tensor& history) const;
  ScanInputs convolve_fused(const Inputs& inputs, at::Tensor& history) const;
  /// [batch, tokens, value heads · value dim]
  at::Tensor scan(const ScanInputs& inputs, at::Tensor& matrices) const;
  /// The same for a backward pass.
  at::Tensor scan_with_autograd(const ScanInputs& inputs, at::Tensor& matrices) const;
  at::Tensor gated_norm(const at::Tensor& outputs, const at::Tensor& gates) const;
  at::Tensor gated_norm_fused(const at::Tensor& outputs, const at::Tensor& gates) const;
  /// Mamba normalizes the heads of a group together.
  int64_t norm_size() const {
    return config_.is_mamba() ? columns_.values.width : config_.value_dim;
  }

  RecurrenceConfig config_;
  RecurrentInputs<ProjectedColumns> columns_;
  std::vector<Linear> input_projections_;
  Linear output_projection_;
  // These are small, and kept in float32.
  at::Tensor taps_;              // [taps, channels], for queries, keys and values in that order
  at::Tensor convolution_bias_;  // [channels]
  at::Tensor decay_rates_, time_step_bias_, skip_;  // [value heads]
  at::Tensor norm_weight_;                          // [value heads · value dim]
};

}  // namespace kvlens
