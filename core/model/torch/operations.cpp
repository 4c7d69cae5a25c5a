#include "core/model/torch/operations.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/aminmax.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/tensor.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <cmath>

#include "core/base/signal_stack.h"
#include "core/model/forward/language_model.h"

namespace kvlens {
namespace {

/// With fewer multiplications, a call of oneDNN costs more than it saves.
constexpr int64_t kLeastWorkForOneDnn = 1 << 17;

struct BackwardFunction final : torch::autograd::Node {
  torch::autograd::variable_list apply(torch::autograd::variable_list&& gradients) override {
    return gradients[0].defined() ? function(gradients[0])
                                  : torch::autograd::variable_list(num_outputs());
  }
  Backward function;
};

}  // namespace

DType dtype_of(const at::Tensor& tensor) {
  if (tensor.scalar_type() == at::kFloat) return DType::float32;
  return tensor.scalar_type() == at::kHalf ? DType::float16 : DType::bfloat16;
}

at::TensorOptions options_for(DType dtype, Device device) {
  return at::TensorOptions(dtype == DType::float32   ? at::kFloat
                           : dtype == DType::float16 ? at::kHalf
                                                     : at::kBFloat16)
      .device(device == Device::cuda ? at::kCUDA : at::kCPU);
}

TensorView view_of(const at::Tensor& tensor) {
  return {tensor.data_ptr(),
          dtype_of(tensor),
          tensor.is_cuda() ? Device::cuda : Device::cpu,
          {tensor.size(0), tensor.size(1), tensor.size(2)},
          tensor.stride(0),
          tensor.stride(1)};
}

Tensor shared_tensor(const at::Tensor& tensor) {
  const TensorView view = view_of(tensor);  // whose strides are arbitrary where a size is 1
  return {TensorView::dense(view.data, view.dtype, view.extent, view.device),
          std::make_shared<at::Tensor>(tensor)};
}

at::Tensor row_indices(std::span<const int64_t> rows, const at::Tensor& like) {
  return at::tensor(at::IntArrayRef(rows.data(), rows.size()), like.options().dtype(at::kLong));
}

bool is_finite(const at::Tensor& tensor) {
  const auto [low, high] = at::aminmax(tensor);
  return std::isfinite(low.item<double>()) && std::isfinite(high.item<double>());
}

void check_finite(const at::Tensor& tensor, const StoredTensor& stored) {
  if (!is_finite(tensor)) stored.fail("it contains NaN or infinity");
}

void check_no_overflow(const at::Tensor& tensor, const std::string& model, std::string_view part) {
  if (is_finite(tensor)) return;
  throw TypeOverflow("{}: {} overflows in {}{}", model, part, name_of(dtype_of(tensor)),
                     dtype_of(tensor) == DType::float16 ? "; use bfloat16 or float32" : "");
}

at::Tensor softcap(const at::Tensor& x, double cap) {
  if (cap <= 0) return x;
  return x.requires_grad() ? x.copy_(x.div(cap).tanh().mul(cap)) : x.div_(cap).tanh_().mul_(cap);
}

at::Tensor with_gradients(at::TensorList inputs, const at::Tensor& y, Backward backward) {
  const auto node = std::make_shared<BackwardFunction>();
  node->function = std::move(backward);
  node->set_next_edges(torch::autograd::collect_next_edges(inputs));
  at::Tensor result = y.variable_data();  // which autograd does not take for a view of another
  torch::autograd::set_history(result, node);
  return result;
}

at::Tensor with_gradient(const at::Tensor& x, const at::Tensor& y,
                         std::function<at::Tensor(const at::Tensor&)> backward) {
  return with_gradients({x}, y, [own = std::move(backward)](const at::Tensor& gradient) {
    return std::vector{own(gradient)};
  });
}

at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  // In float32 LibTorch calls MKL, which on AMD's processors has under half of oneDNN's speed.
  using OneDnnLinear = at::Tensor(
      const at::Tensor&, const at::Tensor&, const std::optional<at::Tensor>&, std::string_view,
      c10::List<std::optional<at::Scalar>>, std::optional<std::string_view>);
  static const auto one_dnn =
      c10::Dispatcher::singleton().findSchema({"mkldnn::_linear_pointwise", ""});
  if (!x.is_cuda()) use_signal_stacks();  // each time, as OpenMP may have replaced its threads
  if (!one_dnn || x.is_cuda() || x.scalar_type() != at::kFloat ||
      x.numel() * weight.size(0) < kLeastWorkForOneDnn) {
    return at::linear(x, weight, bias);
  }
  return one_dnn->typed<OneDnnLinear>().call(x, weight, bias, "none",
                                             c10::List<std::optional<at::Scalar>>(), "");
}

}  // namespace kvlens
