#include "core/model/torch/attention.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include <algorithm>
#include <cmath>

namespace kvlens {
namespace {

/// Bounds a tile of scores: to what a CPU's caches hold, or to what fills a GPU.
int64_t scores_per_tile(const at::Tensor& queries) { return queries.is_cuda() ? 1 << 26 : 1 << 21; }

at::Tensor counting(TokenRange range, const at::Tensor& beside) {
  return at::arange(range.begin, range.end, beside.options().dtype(at::kLong));
}

TokenRange visible_to_any(TokenRange positions, const AttentionSpec& spec) {
  return {spec.visible(positions.begin).begin, positions.end};
}

/// [queries, tokens that any of them sees]
at::Tensor visibility(TokenRange positions, const AttentionSpec& spec, const at::Tensor& beside) {
  const at::Tensor own = counting(positions, beside).unsqueeze(1);
  const at::Tensor tokens = counting(visible_to_any(positions, spec), beside);
  at::Tensor visible = tokens.le(own);
  if (spec.window > 0) visible.logical_and_(tokens.gt(own.sub(spec.window)));
  return visible;
}

/// `Operand::rounded`, on rows.
at::Tensor rounded(const at::Tensor& rows, Operand operand) {
  if (!operand.is_lossy()) return rows;
  const double top = operand.type == OperandType::int8 ? 127 : kLargestE4m3;
  at::Tensor step = rows.abs().amax(-1, true).div(top);
  operand.scale > 0 ? step.fill_(operand.scale) : step.masked_fill_(step.eq(0), 1);
  const at::Tensor scaled = rows.div(step).clamp_(-top, top);
  return (operand.type == OperandType::int8 ? scaled.round()
                                            : scaled.to(at::kFloat8_e4m3fn).to(at::kFloat))
      .mul_(step);
}

/// The tokens of one side that some queries of a tile still read exact.
struct Band {
  Band(const ChangingSide& side, TokenRange positions, TokenRange visible)
      : tokens{std::max({side.changing.begin, side.keep.quantized(positions.begin + 1).end,
                         visible.begin}),
               std::min(side.changing.end, visible.end)},
        first_column(tokens.begin - visible.begin) {
    if (tokens.size() == 0) return;
    exact = side.earlier.narrow(1, tokens.begin - side.changing.begin, tokens.size());
    const at::Tensor lengths = counting(positions, exact).add_(1 - side.keep.last).unsqueeze(1);
    is_exact =
        counting(tokens, exact).ge(lengths.floor_divide(side.keep.group).mul_(side.keep.group));
  }

  at::Tensor columns_of(const at::Tensor& scores) const {
    return scores.narrow(-1, first_column, tokens.size());
  }

  TokenRange tokens;
  int64_t first_column;
  at::Tensor exact;     ///< [KV heads, tokens, dim]
  at::Tensor is_exact;  ///< [queries, tokens]
};

/// [KV heads, group, queries, n] times [KV heads, n, m]
at::Tensor grouped_product(const at::Tensor& rows, const at::Tensor& matrices) {
  return rows.flatten(1, 2).bmm(matrices).unflatten(1, {rows.size(1), -1});
}

at::Tensor attend_tile(const at::Tensor& queries, const BySide<ChangingSide>& cache,
                       TokenRange positions, const AttentionSpec& spec, Operand probabilities) {
  const TokenRange visible = visible_to_any(positions, spec);
  const auto seen = [&](Side side) {
    return cache[side].latest.slice(1, visible.begin, visible.end);
  };

  const at::Tensor scores = grouped_product(queries, seen(Side::key).mT());
  if (const Band band(cache.key, positions, visible); band.tokens.size() > 0) {
    const at::Tensor part = band.columns_of(scores);
    part.copy_(grouped_product(queries, band.exact.mT()).where(band.is_exact, part));
  }
  scores.mul_(spec.scale)
      .masked_fill_(visibility(positions, spec, scores).logical_not(), -INFINITY);
  const at::Tensor weights = rounded(scores.softmax(-1), probabilities);

  const Band band(cache.value, positions, visible);
  if (band.tokens.size() == 0) return grouped_product(weights, seen(Side::value));
  const at::Tensor of_exact =
      grouped_product(band.columns_of(weights).mul(band.is_exact), band.exact);
  band.columns_of(weights).masked_fill_(band.is_exact, 0);
  return grouped_product(weights, seen(Side::value)).add_(of_exact);
}

}  // namespace

at::Tensor attend(const at::Tensor& queries, const BySide<at::Tensor>& cache, int64_t start,
                  const AttentionSpec& spec) {
  const TokenRange positions{start, start + queries.size(2)};
  const TokenRange visible = visible_to_any(positions, spec);
  // The fastest kernels take no mask.
  const bool is_triangle = start == 0 && spec.visible(positions.end - 1).begin == 0;
  const at::Tensor mask =
      is_triangle || positions.size() == 1 ? at::Tensor() : visibility(positions, spec, queries);

  // KV heads join the batch, so that a group shares its keys without a copy.
  const int64_t group = queries.size(1) / cache.key.size(1);
  const auto shared = [&](const at::Tensor& side) {
    return side.slice(2, visible.begin, visible.end)
        .flatten(0, 1)
        .unsqueeze(1)
        .expand({-1, group, -1, -1});
  };
  return at::scaled_dot_product_attention(
             queries.reshape({-1, group, queries.size(2), queries.size(3)}), shared(cache.key),
             shared(cache.value), mask.defined() ? std::optional(mask) : std::nullopt, 0.0,
             is_triangle, spec.scale)
      .reshape({queries.size(0), queries.size(1), queries.size(2), -1});
}

at::Tensor attend_as_decoding(const at::Tensor& queries, const BySide<ChangingSide>& cache,
                              int64_t start, const AttentionSpec& spec,
                              const Arithmetic& arithmetic) {
  const int64_t end = start + queries.size(1);
  BySide<ChangingSide> wide = cache;
  for (const Side side : kSides) {
    wide[side].latest = cache[side].latest.slice(1, 0, end).to(at::kFloat);
    if (cache[side].earlier.defined()) wide[side].earlier = cache[side].earlier.to(at::kFloat);
  }
  const at::Tensor grouped = rounded(queries.to(at::kFloat), arithmetic.queries)
                                 .unflatten(0, {cache.key.latest.size(0), -1});
  at::Tensor output =
      at::empty({queries.size(0), queries.size(1), cache.value.latest.size(2)}, queries.options());
  const int64_t tile = std::max<int64_t>(scores_per_tile(queries) / (queries.size(0) * end), 16);
  for (int64_t first = 0; first < queries.size(1); first += tile) {
    const TokenRange positions{start + first, std::min(start + first + tile, end)};
    output.narrow(1, first, positions.size())
        .copy_(attend_tile(grouped.narrow(2, first, positions.size()), wide, positions, spec,
                           arithmetic.probabilities)
                   .flatten(0, 1));
  }
  return output;
}

}  // namespace kvlens
