#include "core/model/torch/quantizing_cache.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <algorithm>

#include "core/base/token_ranges.h"
#include "core/model/torch/round_trip.h"

namespace kvlens {
namespace {

/// Whether a token is read exact at first, and quantized later.
bool is_delayed(const FittedLayer& plan, Side side) {
  return plan.codecs[side] && (plan.keep[side].last > 0 || plan.keep[side].group > 1);
}

}  // namespace

QuantizingCache::QuantizingCache(const Transformer& transformer, CacheSlot slot,
                                 std::vector<Sequence> sequences, int64_t capacity,
                                 Backend& backend)
    : slot_(slot),
      shape_(transformer.shape().layers[slot]),
      rope_(transformer.files().config.rope_of(shape_).at_length(capacity)),
      sequences_(std::move(sequences)),
      backend_(backend) {
  for (const Side side : kSides) {
    cache_[side] = at::empty({std::ssize(sequences_), shape_.kv_heads, capacity, shape_.dim[side]},
                             transformer.options());
  }
}

Queries QuantizingCache::rounded(const Queries& queries) {
  Queries result = queries;
  for (int64_t i = 0; i < std::ssize(sequences_); ++i) {
    const FittedLayer& plan = plan_of(i);
    if (!plan.queries) continue;
    if (result.vectors.is_same(queries.vectors))
      result.vectors = queries.vectors.clone(at::MemoryFormat::Contiguous);
    const at::Tensor own = result.vectors[i];
    own.copy_(
        round_trip(*plan.queries, own, plan.paired_channels[shape_.rotated_side()], backend_));
    if (plan.prefill.rounds_queries) continue;
    const std::span<const TokenRange> prefills = sequences_[i].prefills;
    for (const auto [begin, end] :
         common_to({prefills.begin(), prefills.end()}, {queries.positions()})) {
      const auto part = [&, first = begin - queries.start, count = end - begin](
                            const at::Tensor& all) { return all.narrow(1, first, count); };
      part(own).copy_(part(queries.vectors[i]));
    }
  }
  return result;
}

std::vector<BySide<DecodingCache>> QuantizingCache::as_read_at(TokenRange positions) const {
  std::vector<BySide<DecodingCache>> all(sequences_.size());
  for (int64_t i = 0; i < std::ssize(all); ++i) {
    if (plan_of(i).is_exact()) continue;
    for (const Side side : kSides) {
      const Keep keep = plan_of(i).keep[side];
      DecodingCache& read = all[i][side] = {cache_[side][i], {}, {}, keep};
      if (!is_delayed(plan_of(i), side)) continue;
      read.changing = {std::max(keep.quantized(positions.begin + 1).end, keep.first),
                       std::min(keep.quantized(length_).end, positions.end)};
      if (read.changing.size() == 0) continue;
      const auto [begin, end] = read.changing;
      read.unquantized = exact_[side].defined() ? exact_[side][i].slice(1, begin, end)
                                                : read.latest.slice(1, begin, end).clone();
    }
  }
  return all;
}

TokenRange QuantizingCache::quantize_due(int64_t sequence, Side side, TokenRange positions) {
  const FittedLayer& plan = plan_of(sequence);
  const Keep keep = plan.keep[side];
  // Whole groups are encoded, though `keep.first` may leave the start of one unused.
  const TokenRange due{keep.quantized(positions.begin).end, keep.quantized(positions.end).end};
  const TokenRange replaced{std::max(due.begin, keep.first), due.end};
  if (!plan.codecs[side] || replaced.size() == 0) return {};

  const auto tokens = [&](TokenRange range) {
    return cache_[side][sequence].slice(1, range.begin, range.end);
  };
  const at::Tensor decoded = round_trip(plan, side, tokens(due), rope_, due.begin, backend_);
  tokens(replaced).copy_(decoded.slice(1, replaced.begin - due.begin));
  count_quantized(sequence, side, positions);
  return replaced;
}

void QuantizingCache::count_quantized(int64_t sequence, Side side, TokenRange positions) const {
  sequences_[sequence].log->quantized_values[slot_] +=
      tokens_read_quantized(plan_of(sequence).keep[side], shape_.attention, positions) *
      plan_of(sequence).quantized_heads(side, shape_.kv_heads) * shape_.dim[side];
}

void QuantizingCache::log_overflows(Side side, std::span<const TokenRange> quantized) const {
  TokenRange any{length_, 0};
  for (const TokenRange own : quantized) {
    if (own.size() > 0) any = {std::min(any.begin, own.begin), std::max(any.end, own.end)};
  }
  // One check for the batch, as each waits for the device.
  if (any.size() == 0 || is_finite(cache_[side].slice(2, any.begin, any.end))) return;
  for (int64_t i = 0; i < std::ssize(quantized); ++i) {
    if (quantized[i].size() == 0 || sequences_[i].log->overflow) continue;
    const at::Tensor stored = cache_[side][i].slice(1, quantized[i].begin, quantized[i].end);
    const at::Tensor places = stored.isfinite().logical_not().any(2).t().nonzero();
    if (places.size(0) == 0) continue;
    sequences_[i].log->overflow = {shape_.index, side, places[0][1].item<int64_t>(),
                                   quantized[i].begin + places[0][0].item<int64_t>()};
  }
}

at::Tensor QuantizingCache::store_and_attend(const Queries& exact_queries,
                                             const BySide<at::Tensor>& new_kv) {
  if (exact_queries.ragged != nullptr) {
    for (const Side side : kSides) store_step(*exact_queries.ragged, side, new_kv[side]);
    return attend_step(exact_queries);
  }
  const TokenRange positions = exact_queries.positions();
  for (const Side side : kSides) {
    const auto needs_copy = [&](const Sequence& one) {
      const FittedLayer& plan = (*one.plan)[slot_];
      return (!shape_.readers.empty() && is_delayed(plan, side)) ||
             (!one.prefills.empty() && plan.prefill.exact_chunk > 0);
    };
    if (length_ == 0 && std::ranges::any_of(sequences_, needs_copy))
      exact_[side] = at::empty(cache_[side].sizes(), cache_[side].options());
    for (const at::Tensor& copy : {cache_[side], exact_[side]}) {
      if (copy.defined()) copy.slice(2, positions.begin, positions.end).copy_(new_kv[side]);
    }
  }
  length_ = positions.end;
  const std::vector<BySide<DecodingCache>> read = as_read_at(positions);
  for (const Side side : kSides) {
    std::vector<TokenRange> quantized(sequences_.size());
    for (int64_t i = 0; i < std::ssize(quantized); ++i)
      quantized[i] = quantize_due(i, side, positions);
    log_overflows(side, quantized);
  }
  return attend_over(exact_queries, read);
}

at::Tensor QuantizingCache::attend_as_reader(const Queries& exact_queries, LayerIndex /*reader*/) {
  if (exact_queries.ragged != nullptr) return attend_step(exact_queries);
  return attend_over(exact_queries, as_read_at(exact_queries.positions()));
}

at::Tensor QuantizingCache::attend_over(const Queries& exact_queries,
                                        std::span<const BySide<DecodingCache>> read) {
  const Queries queries = rounded(exact_queries);
  const TokenRange positions = queries.positions();
  // Where all queries read the same cache in plain arithmetic, LibTorch's own kernel serves.
  std::vector<std::pair<int64_t, at::Tensor>> decoded_stepwise;
  for (int64_t i = 0; i < std::ssize(sequences_); ++i) {
    const FittedLayer& plan = plan_of(i);
    if (plan.is_null_trial) {
      decoded_stepwise.emplace_back(i, attend_in_float32(queries, i, read[i], shape_, {}));
    } else if (read[i].key.changing.size() > 0 || read[i].value.changing.size() > 0 ||
               plan.arithmetic.is_lossy()) {
      decoded_stepwise.emplace_back(
          i, attend_as_decoding(queries, i, read[i], shape_, plan.arithmetic));
    }
  }
  at::Tensor output = decoded_stepwise.size() < sequences_.size()
                          ? attend(queries, cache_, shape_)
                          : at::empty({std::ssize(sequences_), shape_.heads, positions.size(),
                                       shape_.dim[shape_.attended_side()]},
                                      queries.vectors.options());
  for (const auto& [i, own] : decoded_stepwise) output[i].copy_(own);
  for (int64_t i = 0; i < std::ssize(sequences_); ++i)
    attend_in_prefill(exact_queries, i, output[i]);
  return output;
}

void QuantizingCache::attend_in_prefill(const Queries& exact_queries, int64_t sequence,
                                        const at::Tensor& output) const {
  const FittedLayer& plan = plan_of(sequence);
  for (const TokenRange chunk : plan.prefill.exact_chunks(sequences_[sequence].prefills)) {
    const TokenRange own{std::max(chunk.begin, exact_queries.start),
                         std::min(chunk.end, exact_queries.positions().end)};
    if (own.size() == 0) continue;
    BySide<at::Tensor> read;
    for (const Side side : kSides) {
      const int64_t first_exact = plan.keep[side].quantized(chunk.begin).end;
      read[side] = at::cat({cache_[side][sequence].slice(1, 0, first_exact),
                            exact_[side][sequence].slice(1, first_exact, own.end)},
                           1)
                       .unsqueeze(0);
    }
    const int64_t first = own.begin - exact_queries.start;
    const at::Tensor vectors =
        exact_queries.vectors.narrow(0, sequence, 1).narrow(2, first, own.size());
    output.narrow(1, first, own.size())
        .copy_(attend({vectors, own.begin, exact_queries.sinks}, read, shape_)[0]);
  }
}

}  // namespace kvlens
