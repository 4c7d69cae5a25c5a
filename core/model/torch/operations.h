#pragma once

// What all parts of the forward pass share.

#include <ATen/core/Tensor.h>
#include <c10/core/InferenceMode.h>

#include <functional>
#include <optional>

#include "core/model/weights/checkpoint.h"

namespace kvlens {

at::TensorOptions options_for(DType dtype, Device device);
DType dtype_of(const at::Tensor& tensor);
/// Of a floating-point [heads, tokens, dim] tensor.
TensorView view_of(const at::Tensor& tensor);
/// The same of a contiguous one, which the result keeps alive.
Tensor shared_tensor(const at::Tensor& tensor);

bool is_finite(const at::Tensor& tensor);
/// Throws `InputError`, naming `stored`, if `tensor` holds NaN or infinity.
void check_finite(const at::Tensor& tensor, const StoredTensor& stored);
/// The same for what the exact model has computed in `part`.
void check_no_overflow(const at::Tensor& tensor, const std::string& model, std::string_view part);

template <typename Item>
std::vector<Item> to_vector(const at::Tensor& tensor) {
  const at::Tensor host = tensor.cpu().to(c10::CppTypeToScalarType<Item>::value).contiguous();
  return {host.data_ptr<Item>(), host.data_ptr<Item>() + host.numel()};
}

/// On the device of `like`.
at::Tensor row_indices(std::span<const int64_t> rows, const at::Tensor& like);

/// Tokens times sequences: enough to keep the device's matrix units busy.
inline int64_t rows_per_pass(at::Device device) { return device.is_cuda() ? 8192 : 1024; }

/// cap · tanh(x / cap) in place, unless the cap is 0.
at::Tensor softcap(const at::Tensor& x, double cap);

/// The weight is [outputs, inputs].
at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias);

/// For a tensor that is about to be overwritten. A backward pass needs it as it was, so that gets a
/// copy.
inline at::Tensor spare(const at::Tensor& x) { return x.requires_grad() ? x.clone() : x; }

using Backward = std::function<std::vector<at::Tensor>(const at::Tensor&)>;
/// `y`, which was computed from `inputs` without autograd, with the function from its gradient to
/// theirs.
at::Tensor with_gradients(at::TensorList inputs, const at::Tensor& y, Backward backward);
/// The same for one input.
at::Tensor with_gradient(const at::Tensor& x, const at::Tensor& y,
                         std::function<at::Tensor(const at::Tensor&)> backward);

/// Tensors that are made while this lives may take part in a backward pass.
struct WithAutograd : c10::InferenceMode {
  WithAutograd() : c10::InferenceMode(false) {}
};

/// Does `work` without autograd, and puts LibTorch's failures in plain words.
template <typename Work>
auto with_torch(Work work) {
  const c10::InferenceMode inference;
  try {
    return work();
  } catch (const c10::OutOfMemoryError&) {
    throw std::runtime_error("the GPU is out of memory; use fewer tokens, bfloat16 or the CPU");
  } catch (const c10::Error& error) {
    throw std::runtime_error(error.what_without_backtrace());
  }
}

}  // namespace kvlens
