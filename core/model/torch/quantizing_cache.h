#pragma once

#include "core/model/language_model.h"
#include "core/model/torch/attention.h"
#include "core/model/torch/decoder_block.h"

namespace kvlens {

/// One layer's cache for a batch of sequences, each under its own plan. As in serving, a vector is
/// replaced by what its bytes decode to as soon as it is no longer kept.
class QuantizingCache final : public KvCache {
 public:
  struct Sequence {
    const FittedLayer* plan;
    CacheLog* log;
  };

  QuantizingCache(const LayerShape& shape, std::vector<Sequence> sequences, int64_t capacity,
                  at::TensorOptions options, Backend& backend);

  at::Tensor store_and_attend(int64_t start, const at::Tensor& queries,
                              const BySide<at::Tensor>& fresh) override;

 private:
  /// Quantizes what has become due while these positions arrived.
  ChangingSide settle(int64_t sequence, Side side, TokenRange positions);

  const LayerShape& shape_;
  std::vector<Sequence> sequences_;
  Backend& backend_;
  BySide<at::Tensor> cache_;
};

}  // namespace kvlens
