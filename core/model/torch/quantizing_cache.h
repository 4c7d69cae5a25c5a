#pragma once

#include "core/model/forward/language_model.h"
#include "core/model/torch/transformer.h"

namespace kvlens {

/// One layer's cache for a batch of sequences, each under its own plan. As in serving, a vector is
/// replaced by what its bytes decode to as soon as it is no longer kept.
class QuantizingCache final : public KvCache {
 public:
  struct Sequence {
    const FittedPlan* plan;
    CacheLog* log;
  };

  QuantizingCache(const Transformer& transformer, CacheSlot slot, std::vector<Sequence> sequences,
                  int64_t capacity, Backend& backend);

  int64_t capacity() const override { return cache_.key.size(2); }
  at::Tensor store_and_attend(const Queries& exact_queries,
                              const BySide<at::Tensor>& new_kv) override;
  at::Tensor attend_as_reader(const Queries& exact_queries, LayerIndex reader) override;

 private:
  /// Each sequence's queries, as its engine rounds them.
  Queries rounded(const Queries& queries);
  const FittedLayer& plan_of(int64_t sequence) const { return (*sequences_[sequence].plan)[slot_]; }
  /// What the queries at these positions read of each sequence. An owner's call must come before
  /// `quantize_due`, which overwrites the tokens that they read exact.
  std::vector<BySide<DecodingCache>> as_read_at(TokenRange positions) const;
  /// Quantizes what has become due while these positions arrived, and returns those tokens.
  TokenRange quantize_due(int64_t sequence, Side side, TokenRange positions);
  /// Logs where each sequence's newly quantized tokens first overflow, if any do.
  void log_overflows(Side side, std::span<const TokenRange> quantized) const;
  at::Tensor attend_over(const Queries& queries, std::span<const BySide<DecodingCache>> read) const;

  CacheSlot slot_;
  const LayerShape& shape_;
  const Rope& rope_;
  std::vector<Sequence> sequences_;
  Backend& backend_;
  BySide<at::Tensor> cache_;
  /// Only where tokens are kept for a while and later layers read them: those layers' early queries
  /// come after the owner has quantized all that was due by its last.
  BySide<at::Tensor> exact_;
  int64_t length_ = 0;
};

}  // namespace kvlens
