#pragma once

// A checkpoint's tensors, brought to a device.

#include <span>

#include "core/model/torch/operations.h"

namespace kvlens {

/// A packed matrix is expanded in runs of rows that take no more than this.
constexpr int64_t kMostExpandedBytes = int64_t{1} << 29;

/// The tensor where it lies in its file, which is mapped for as long as the result lives.
at::Tensor mapped_tensor(const StoredTensor& stored);
/// Throws `InputError` if it holds NaN or infinity.
at::Tensor loaded_tensor(const StoredTensor& stored, at::TensorOptions options);

/// The rows of an embedding at these ids, which are on the host: [ids..., width].
at::Tensor embedded_rows(const LinearWeights& table, const at::Tensor& ids,
                         at::TensorOptions options);

/// The memory that a `Linear` keeps on the device.
int64_t device_bytes(const LinearWeights& stored, at::TensorOptions options);

/// y = x Wᵀ + b. On a GPU, a quantized W stays packed and is expanded for each product. The CPU
/// expands it once, if memory allows.
class Linear {
 public:
  Linear() = default;
  /// With nothing stored, it passes its input on. Throws `InputError` for NaN or infinity.
  /// With `run_bytes`, W stays packed anywhere, and is expanded in runs of that size.
  Linear(const std::optional<LinearWeights>& stored, at::TensorOptions options,
         std::optional<int64_t> run_bytes = {});

  bool defined() const { return weight_.defined() || is_packed(); }
  bool is_packed() const { return packed_ != nullptr; }
  const at::Tensor& bias() const { return bias_; }

  at::Tensor operator()(const at::Tensor& x) const { return defined() ? product(x, false) : x; }
  /// In float32. Only CUDA can leave a product of 16-bit numbers unrounded.
  at::Tensor wide(const at::Tensor& x) const { return product(x, true); }
  /// W, as [outputs, inputs]. That of a packed matrix is made anew.
  at::Tensor matrix() const;

  /// [count, outputs, inputs], of matrices that have one shape.
  friend at::Tensor stacked_matrices(std::span<const Linear* const> linears);

 private:
  class Packed;

  at::Tensor product(const at::Tensor& x, bool is_wide) const;
  /// g W, which is x's gradient if g is y's.
  at::Tensor backward(const at::Tensor& gradient) const;

  at::Tensor weight_;  // [outputs, inputs], unless it is packed
  std::shared_ptr<const Packed> packed_;
  at::Tensor input_scales_;
  at::Tensor bias_;
};

at::Tensor stacked_matrices(std::span<const Linear* const> linears);

}  // namespace kvlens
