#include "core/model/torch/mlp.h"

#include <ATen/ops/gelu.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/stack.h>

namespace kvlens {
namespace {

// gpt-oss has (up + 1) · gate · sigmoid(alpha · gate), with both clamped.
constexpr double kSwigluLimit = 7;
constexpr double kSwigluAlpha = 1.702;

/// `gate` is used up.
at::Tensor gated(const at::Tensor& gate, const at::Tensor& up, Activation activation) {
  const at::Tensor opened = activate(gate.contiguous(), activation);
  return opened.mul_(activation == Activation::clamped_swiglu
                         ? up.clamp(-kSwigluLimit, kSwigluLimit).add_(1)
                         : up);
}

}  // namespace

at::Tensor activate(at::Tensor x, Activation activation) {
  x = spare(x);
  switch (activation) {
    case Activation::gelu: return at::gelu_(x);
    case Activation::gelu_tanh: return at::gelu_(x, "tanh");
    case Activation::relu: return spare(x.relu_());
    case Activation::squared_relu: return spare(x.relu_()).square_();
    case Activation::clamped_swiglu:
      x.clamp_max_(kSwigluLimit);
      return spare(x).mul_(x.mul(kSwigluAlpha).sigmoid_());
    case Activation::silu: break;
  }
  return at::silu_(x);
}

Mlp::Mlp(const MlpWeights& weights, Activation activation, at::TensorOptions options)
    : gating_(weights.gating),
      activation_(activation),
      gate_(weights.gate, options),
      up_(weights.up, options),
      down_(weights.down, options) {}

template <typename Project>
at::Tensor Mlp::forward(const at::Tensor& x, Project project) const {
  using Gate = MlpWeights::Gate;
  const at::Tensor up = project(&Mlp::up_, x);
  if (gating_ == Gate::none) return project(&Mlp::down_, activate(up, activation_));
  const std::vector<at::Tensor> parts =
      gating_ == Gate::separate     ? std::vector{project(&Mlp::gate_, x), up}
      : gating_ == Gate::first_half ? up.chunk(2, -1)
                                    : up.unflatten(-1, {-1, 2}).unbind(-1);
  return project(&Mlp::down_, gated(parts[0], parts[1], activation_));
}

at::Tensor Mlp::operator()(const at::Tensor& x) const {
  return forward(x,
                 [this](Linear Mlp::*part, const at::Tensor& rows) { return (this->*part)(rows); });
}

at::Tensor Mlp::batched(std::span<const Mlp* const> mlps, const at::Tensor& x) {
  if (mlps.size() == 1) return (*mlps[0])(x);
  return mlps[0]->forward(x, [&](Linear Mlp::*part, const at::Tensor& rows) {
    std::vector<const Linear*> layers;
    std::vector<at::Tensor> biases;
    for (const Mlp* mlp : mlps) {
      layers.push_back(&(mlp->*part));
      if (layers.back()->bias().defined()) biases.push_back(layers.back()->bias());
    }
    const at::Tensor matrices = stacked_matrices(layers).mT();
    return biases.empty() ? rows.bmm(matrices)
                          : at::stack(biases).unsqueeze(1).baddbmm(rows, matrices);
  });
}

}  // namespace kvlens
