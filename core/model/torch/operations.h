#pragma once

// What all parts of the forward pass share.

#include <ATen/core/Tensor.h>
#include <c10/core/InferenceMode.h>

#include <optional>

#include "core/model/weights/checkpoint.h"

namespace kvlens {

at::TensorOptions options_for(DType dtype, Device device);
DType dtype_of(const at::Tensor& tensor);
/// Of a floating-point [heads, tokens, dim] tensor.
TensorView view_of(const at::Tensor& tensor);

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
