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
    std::span<const TokenRange> prefills{};  ///< as a `Window` has them
  };

  QuantizingCache(const Transformer& transformer, CacheSlot slot, std::vector<Sequence> sequences,
                  int64_t capacity, Backend& backend);

  int64_t capacity() const override { return cache_.key.size(2); }
  at::Tensor store_and_attend(const Queries& exact_queries,
                              const BySide<at::Tensor>& new_kv) override;
  at::Tensor attend_as_reader(const Queries& exact_queries, LayerIndex reader) override;

  /// Copies in another cache's sequences, as those from `first_row` on. Only steps may follow.
  void take_over(const QuantizingCache& part, int64_t first_row);
  void keep_only(std::span<const int64_t> rows);

 private:
  /// The sequences under one plan.
  struct PlanGroup {
    const FittedLayer* plan;
    std::vector<int64_t> rows{};
    at::Tensor on_device{};
  };

  /// Each sequence's queries, as its engine rounds them.
  Queries rounded(const Queries& queries);
  const FittedLayer& plan_of(int64_t sequence) const { return (*sequences_[sequence].plan)[slot_]; }
  /// What the queries at these positions read of each sequence. An owner's call must come before
  /// `quantize_due`, which overwrites the tokens that they read exact.
  std::vector<BySide<DecodingCache>> as_read_at(TokenRange positions) const;
  /// Quantizes what has become due while these positions arrived, and returns those tokens.
  TokenRange quantize_due(int64_t sequence, Side side, TokenRange positions);
  void count_quantized(int64_t sequence, Side side, TokenRange positions) const;
  /// Logs where each sequence's newly quantized tokens first overflow, if any do.
  void log_overflows(Side side, std::span<const TokenRange> quantized) const;
  at::Tensor attend_over(const Queries& exact_queries, std::span<const BySide<DecodingCache>> read);
  /// Redoes those of a sequence's outputs whose prefill reads its own chunk unquantized.
  void attend_in_prefill(const Queries& exact_queries, int64_t sequence,
                         const at::Tensor& output) const;

  const std::vector<PlanGroup>& plan_groups();
  /// Replaces a group's rows of [batch, heads, 1, dim] vectors, in one call of the codec.
  void code_rows(const at::Tensor& vectors, const PlanGroup& group, const FittedCodec& codec,
                 int paired_channels);
  void store_step(const RaggedPositions& positions, Side side, const at::Tensor& exact);
  at::Tensor attend_step(const Queries& exact_queries);

  CacheSlot slot_;
  const LayerShape& shape_;
  const Rope& rope_;
  std::vector<Sequence> sequences_;
  Backend& backend_;
  BySide<at::Tensor> cache_;
  /// Only where queries read tokens exact after they were quantized: in prefill, and in later
  /// layers that share the cache.
  BySide<at::Tensor> exact_;
  std::vector<PlanGroup> plan_groups_;
  int64_t length_ = 0;
};

}  // namespace kvlens
