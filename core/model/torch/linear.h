#pragma once

// A checkpoint's tensors, brought to a device.

#include "core/model/torch/operations.h"

namespace kvlens {

/// The tensor where it lies in its file, which is mapped for as long as the result lives.
at::Tensor mapped_tensor(const StoredTensor& stored);
/// Throws `InputError` if it holds NaN or infinity.
at::Tensor loaded_tensor(const StoredTensor& stored, at::TensorOptions options);

/// The rows of an embedding at these ids, which are on the host: [ids..., width].
at::Tensor embedded_rows(const LinearWeights& table, const at::Tensor& ids,
                         at::TensorOptions options);

/// y = x Wᵀ + b
struct Linear {
  Linear() = default;
  /// Quantized weights are dequantized. With nothing stored, it passes its input on.
  Linear(const std::optional<LinearWeights>& stored, at::TensorOptions options);

  at::Tensor operator()(const at::Tensor& x) const {
    return weight.defined() ? linear(x, weight, bias) : x;
  }

  at::Tensor weight;  ///< [outputs, inputs]
  at::Tensor bias;
};

}  // namespace kvlens
