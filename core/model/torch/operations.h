#pragma once

// What the decoder block and the head are both made of.

#include <ATen/core/Tensor.h>
#include <c10/core/InferenceMode.h>

#include <optional>

#include "core/model/checkpoint.h"

namespace kvlens {

at::TensorOptions options_for(DType dtype, Device device);
/// The tensor where it lies in the mapped file.
at::Tensor mapped_tensor(const StoredTensor& stored);
/// Of a floating-point [heads, tokens, dim] tensor.
TensorView view_of(const at::Tensor& tensor);

bool is_finite(const at::Tensor& tensor);
/// Throws `InputError`, naming `stored`, if `tensor` holds NaN or infinity.
void check_finite(const at::Tensor& tensor, const StoredTensor& stored);
/// The same for what the exact model has computed in `part`.
void check_no_overflow(const at::Tensor& tensor, const std::string& model, std::string_view part);

struct Parameters {
  at::Tensor weight;  ///< undefined where the family lacks the part
  at::Tensor bias;

  static Parameters load(const std::optional<Affine>& stored, at::TensorOptions options);
};

/// The weight is [outputs, inputs].
at::Tensor linear(const at::Tensor& x, const Parameters& map);
at::Tensor norm(const at::Tensor& x, const Parameters& gain, const DecoderConfig& config);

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
