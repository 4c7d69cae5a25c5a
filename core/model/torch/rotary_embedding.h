#pragma once

#include "core/model/torch/attention.h"
#include "core/model/torch/operations.h"

namespace kvlens {

/// A layer's RoPE at some positions. At position p, the pair (a, b) with frequency f
/// becomes gain · (a cos pf − b sin pf, b cos pf + a sin pf).
class RopeAngles {
 public:
  RopeAngles(const RopeScheme& rope, const at::Tensor& frequencies, const at::Tensor& positions,
             at::ScalarType type);

  /// `x` is [batch, heads, tokens, dim]. Channels beyond the pairs pass unchanged.
  at::Tensor apply_rope(const at::Tensor& x) const;

 private:
  at::Tensor rotated(const at::Tensor& x, bool is_transposed) const;

  const RopeScheme& rope_;
  at::Tensor cos_, sin_;  // [..., tokens, pairs]
};

/// A layer's RoPE, with its frequencies on the device.
class RotaryEmbedding {
 public:
  RotaryEmbedding(const RopeScheme& rope, at::TensorOptions options);

  bool has_pairs() const { return rope_.usual.pairs() > 0; }
  /// Of `count` tokens, in sequences that will reach this length.
  RopeAngles angles(Positions positions, int64_t count, int64_t length) const;
  /// [batch, heads, tokens, dim] queries times their `QueryGrowth`, in place.
  at::Tensor grown(const at::Tensor& queries, Positions positions) const;

 private:
  const RopeScheme& rope_;
  at::ScalarType type_;
  at::Tensor frequencies_, frequencies_when_long_;
};

}  // namespace kvlens
