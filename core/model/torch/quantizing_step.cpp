// The part of `QuantizingCache` for steps of generation, in which each sequence has one new token
// at a position of its own.

#include <algorithm>

#include "core/model/torch/quantizing_cache.h"
#include "core/model/torch/round_trip.h"

namespace kvlens {
namespace {

/// Whether a token is quantized as it arrives, and to the same bytes at any position.
bool ignores_positions(const FittedLayer& plan, Side side) {
  const std::optional<FittedCodec>& codec = plan.codecs[side];
  return codec && plan.keep[side] == Keep() && plan.by_head[side].empty() &&
         codec->stages.rope.pairs == 0;
}

}  // namespace

void QuantizingCache::take_over(const QuantizingCache& part, int64_t first_row) {
  for (const Side side : kSides) {
    const at::Tensor rows = cache_[side].narrow(0, first_row, part.cache_[side].size(0));
    rows.slice(2, 0, part.length_).copy_(part.cache_[side].slice(2, 0, part.length_));
    rows.slice(2, part.length_).zero_();  // a masked NaN would still spoil the sum
  }
  length_ = std::max(length_, part.length_);
}

void QuantizingCache::keep_only(std::span<const int64_t> rows) {
  // Steps leave this check to here, as it waits for the device.
  for (const Side side : kSides) {
    std::vector<TokenRange> quantized(sequences_.size());
    for (int64_t i = 0; i < std::ssize(quantized); ++i) {
      if (plan_of(i).codecs[side]) quantized[i] = {0, length_};
    }
    log_overflows(side, quantized);
  }
  std::vector<Sequence> kept;
  for (const int64_t row : rows) kept.push_back(sequences_[row]);
  sequences_ = std::move(kept);
  plan_groups_.clear();
  const at::Tensor indices = row_indices(rows, cache_.key);
  for (const Side side : kSides) cache_[side] = cache_[side].index_select(0, indices);
}

const std::vector<QuantizingCache::PlanGroup>& QuantizingCache::plan_groups() {
  if (!plan_groups_.empty()) return plan_groups_;
  for (int64_t i = 0; i < std::ssize(sequences_); ++i) {
    auto group = std::ranges::find(plan_groups_, &plan_of(i), &PlanGroup::plan);
    if (group == plan_groups_.end()) group = plan_groups_.insert(group, {&plan_of(i)});
    group->rows.push_back(i);
  }
  for (PlanGroup& group : plan_groups_) group.on_device = row_indices(group.rows, cache_.key);
  return plan_groups_;
}

void QuantizingCache::code_rows(const at::Tensor& vectors, const PlanGroup& group,
                                const FittedCodec& codec, int paired_channels) {
  const at::Tensor by_head = vectors.select(2, 0).transpose(0, 1);
  by_head.index_copy_(1, group.on_device,
                      round_trip(codec, by_head.index_select(1, group.on_device).contiguous(),
                                 paired_channels, backend_));
}

void QuantizingCache::store_step(const RaggedPositions& positions, Side side,
                                 const at::Tensor& exact) {
  const at::Tensor stored = exact.clone(at::MemoryFormat::Contiguous);
  for (const PlanGroup& group : plan_groups()) {
    if (ignores_positions(*group.plan, side))
      code_rows(stored, group, group.plan->codecs[side].value(), group.plan->paired_channels[side]);
  }
  cache_[side].scatter_(2, positions.on_device.view({-1, 1, 1, 1}).expand_as(stored), stored);
  for (int64_t i = 0; i < std::ssize(sequences_); ++i) {
    const TokenRange own{positions.on_host[i], positions.on_host[i] + 1};
    length_ = std::max(length_, own.end);
    if (positions.is_idle[i]) continue;
    ignores_positions(plan_of(i), side) ? count_quantized(i, side, own)
                                        : void(quantize_due(i, side, own));
  }
}

at::Tensor QuantizingCache::attend_step(const Queries& exact_queries) {
  Queries queries = exact_queries;
  queries.vectors = queries.vectors.clone(at::MemoryFormat::Contiguous);
  for (const PlanGroup& group : plan_groups()) {
    if (const std::optional<FittedCodec>& codec = group.plan->queries)
      code_rows(queries.vectors, group, *codec, group.plan->paired_channels[shape_.rotated_side()]);
  }
  at::Tensor output = attend_ragged(queries, cache_, shape_);
  for (int64_t i = 0; i < std::ssize(sequences_); ++i) {
    if (!plan_of(i).arithmetic.is_lossy()) continue;
    const Queries own{queries.vectors, queries.ragged->on_host[i], queries.sinks};
    output[i].copy_(attend_as_decoding(own, i, {{cache_.key[i]}, {cache_.value[i]}}, shape_,
                                       plan_of(i).arithmetic));
  }
  return output;
}

}  // namespace kvlens
