#pragma once

#include <functional>
#include <vector>

#include "core/model/torch/operations.h"

namespace kvlens {

/// The one door through which K and V reach attention, so that nothing can bypass a capture or a
/// codec.
class KvCache {
 public:
  virtual ~KvCache() = default;

  /// Takes the [batch, heads, tokens, dim] tensors of the tokens from `start` on, after RoPE, and
  /// returns what their queries make of the cache.
  virtual at::Tensor store_and_attend(int64_t start, const at::Tensor& queries,
                                      const BySide<at::Tensor>& fresh) = 0;
};

/// Tokens times sequences: enough to keep the device's matrix units busy.
inline int64_t rows_per_pass(at::Device device) { return device.is_cuda() ? 8192 : 1024; }

/// One layer of any supported family, with its weights on the device.
class DecoderBlock {
 public:
  DecoderBlock(const DecoderConfig& config, const LayerShape& shape, const LayerWeights& weights,
               at::TensorOptions options);

  /// Advances, in place, the [batch, tokens, hidden] states at positions from `start` on.
  /// `before_piece` is called often enough to cancel from.
  void advance(const at::Tensor& hidden, int64_t start, KvCache& cache,
               const std::function<void()>& before_piece) const;

 private:
  Parameters load_map(const std::optional<Affine>& stored) const;
  at::Tensor rotated(const at::Tensor& x, int64_t start) const;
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
