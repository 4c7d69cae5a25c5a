#pragma once

#include <span>

#include "core/model/torch/linear.h"

namespace kvlens {

/// In place.
at::Tensor activate(at::Tensor x, Activation activation);

/// down(activation(gate(x)) · up(x)), or down(activation(up(x))) without a gate.
class Mlp {
 public:
  Mlp(const MlpWeights& weights, Activation activation, at::TensorOptions options);

  at::Tensor operator()(const at::Tensor& x) const;
  /// Takes each entry of [MLPs, rows, inputs] through its own MLP. They have one shape.
  static at::Tensor batched(std::span<const Mlp* const> mlps, const at::Tensor& x);

 private:
  /// `project(part, x)` applies the linear layer that a pointer to a member names.
  template <typename Project>
  at::Tensor forward(const at::Tensor& x, Project project) const;

  MlpWeights::Gate gating_;
  Activation activation_;
  Linear gate_, up_, down_;
};

}  // namespace kvlens
