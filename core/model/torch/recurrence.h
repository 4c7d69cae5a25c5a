#pragma once

#include <ATen/core/Tensor.h>

#include "core/model/weights/recurrent_weights.h"

namespace kvlens {

/// What a batch of sequences carries from one call to the next. It starts empty.
struct RecurrentState {
  at::Tensor convolution;  ///< the latest inputs
  at::Tensor matrices;     ///< one for each sequence and head, in float32
};

/// A layer's gated delta net or Mamba-2 mixer, from its input projections to its output's.
class Recurrence {
 public:
  Recurrence(const RecurrenceConfig& config, const RecurrentWeights& weights,
             at::TensorOptions options);

  /// Of normed [batch, tokens, hidden] states, which follow those that `state` has seen.
  at::Tensor operator()(const at::Tensor& x, RecurrentState& state) const;
};

}  // namespace kvlens
