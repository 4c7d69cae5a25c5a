#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

#include "core/model/checkpoint.h"

namespace kvlens {

/// The tensor where it lies in the mapped file.
at::Tensor mapped_tensor(const StoredTensor& stored);
/// Throws `InputError`, naming `stored`, if `tensor` holds NaN or infinity.
void check_finite(const at::Tensor& tensor, const StoredTensor& stored);
bool is_finite(const at::Tensor& tensor);
at::ScalarType scalar_type(DType dtype);

/// The one door through which K and V reach attention, so that nothing can bypass a capture.
class KvCache {
 public:
  virtual ~KvCache() = default;

  /// Takes the [heads, tokens, dim] tensors of the tokens from `start` on, after RoPE.
  /// Returns the keys and values that attention reads, from position 0 to the last of those tokens.
  virtual BySide<at::Tensor> update(int64_t start, const at::Tensor& queries,
                                    const BySide<at::Tensor>& fresh) = 0;
};

/// One layer of any supported family, with its weights on the device.
class DecoderBlock {
 public:
  DecoderBlock(const DecoderConfig& config, const LayerShape& shape, const LayerWeights& weights,
               at::TensorOptions options);

  /// Advances the [tokens, hidden] states at positions from `start` on. Memory grows with their
  /// number times the length of the cache, so callers pass a long text in pieces.
  at::Tensor forward(const at::Tensor& hidden, int64_t start, KvCache& cache) const;

 private:
  struct Parameters {
    at::Tensor weight;  // undefined where the family lacks the part
    at::Tensor bias;
  };

  Parameters load(const std::optional<Affine>& stored) const;
  at::Tensor linear(const at::Tensor& x, const Parameters& map) const;
  at::Tensor norm(const at::Tensor& x, const Parameters& gain) const;
  at::Tensor rotated(const at::Tensor& x, int64_t start) const;
  at::Tensor attend(const at::Tensor& queries, const BySide<at::Tensor>& cache,
                    int64_t start) const;
  at::Tensor self_attention(const at::Tensor& x, int64_t start, KvCache& cache) const;
  at::Tensor mlp(const at::Tensor& x) const;

  const DecoderConfig& config_;
  const LayerShape& shape_;
  at::TensorOptions options_;
  at::Tensor frequencies_;
  std::vector<Parameters> query_key_value_;
  Parameters attention_norm_, query_norm_, key_norm_, attention_output_;
  Parameters mlp_norm_, mlp_gate_, mlp_up_, mlp_down_;
};

}  // namespace kvlens
