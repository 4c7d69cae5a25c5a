#include "core/model/torch/attention.h"

#include <ATen/Context.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>
#include <mutex>

#include "core/model/torch/cpu_attention.h"
#include "core/model/torch/operations.h"

namespace kvlens {
namespace {

constexpr int64_t kFewestKeysForCudnn = 8192;

constexpr int64_t kQueriesPerMask = 2048;

/// [queries, tokens]; true where the query at a position of `own`, [queries, 1], may attend.
at::Tensor causal_mask(const at::Tensor& own, TokenRange range, const AttentionSpec& spec) {
  const at::Tensor tokens = arange_like(range, own);
  at::Tensor visible = tokens.le(own);
  if (spec.is_chunked) return visible.logical_and_(tokens.ge(own.sub(own.remainder(spec.window))));
  if (spec.window > 0) visible.logical_and_(tokens.gt(own.sub(spec.window)));
  return visible;
}

/// Over the tokens that any of the queries sees.
at::Tensor causal_mask(TokenRange positions, const AttentionSpec& spec, const at::Tensor& like) {
  return causal_mask(arange_like(positions, like).unsqueeze(1), visible_to_any(positions, spec),
                     spec);
}

/// The tokens of one side that some queries of a tile still read exact.
struct UnquantizedBand {
  UnquantizedBand(const DecodingCache& side, TokenRange positions, TokenRange visible)
      : tokens{std::max({side.changing.begin, side.keep.quantized(positions.begin + 1).end,
                         visible.begin}),
               std::min(side.changing.end, visible.end)},
        first_column(tokens.begin - visible.begin) {
    if (tokens.size() == 0) return;
    exact = side.unquantized.narrow(1, tokens.begin - side.changing.begin, tokens.size());
    const at::Tensor lengths = arange_like(positions, exact).add_(1 - side.keep.last).unsqueeze(1);
    is_exact =
        arange_like(tokens, exact).ge(lengths.floor_divide(side.keep.group).mul_(side.keep.group));
  }

  at::Tensor columns_of(const at::Tensor& scores) const {
    return scores.narrow(-1, first_column, tokens.size());
  }

  TokenRange tokens;
  int64_t first_column;
  at::Tensor exact;     ///< [KV heads, tokens, dim]
  at::Tensor is_exact;  ///< [queries, tokens]
};

/// Over the last of four axes. Each row's sink, if there are any, is one more logit.
at::Tensor softmax_with(const at::Tensor& scores, const at::Tensor& sinks) {
  if (!sinks.defined()) return scores.softmax(-1);
  const at::Tensor column = sinks.expand({scores.size(0), scores.size(1), scores.size(2), 1});
  return at::cat({scores, column}, -1).softmax(-1).slice(-1, 0, -1);
}

/// Attention for some consecutive queries of one sequence, with its scores written out.
class AttentionTile {
 public:
  AttentionTile(const BySide<DecodingCache>& cache, const LayerShape& shape, TokenRange positions)
      : cache_(cache),
        shape_(shape),
        positions_(positions),
        visible_(visible_to_any(positions, shape.attention)) {}

  /// The queries are [KV heads, group, queries, dim].
  at::Tensor weights(const at::Tensor& queries, const at::Tensor& sinks) const {
    const at::Tensor scores = qk_scores(queries.narrow(-1, 0, shape_.dim.key), Side::key);
    if (shape_.mla) scores.add_(qk_scores(queries.slice(-1, shape_.dim.key), Side::value));
    return softmax_weights(scores, arange_like(positions_, scores).unsqueeze(1), visible_,
                           shape_.attention, sinks);
  }

  at::Tensor weighted_values(const at::Tensor& weights) const {
    const at::Tensor values = visible_cache(shape_.attended_side());
    const UnquantizedBand band(cache_[shape_.attended_side()], positions_, visible_);
    if (band.tokens.size() == 0) return grouped_matmul(weights.to(values.scalar_type()), values);
    const at::Tensor of_exact =
        grouped_matmul(band.columns_of(weights).mul(band.is_exact), band.exact);
    band.columns_of(weights).masked_fill_(band.is_exact, 0);
    return grouped_matmul(weights, values).add_(of_exact);
  }

 private:
  at::Tensor visible_cache(Side side) const {
    return cache_[side].latest.slice(1, visible_.begin, visible_.end);
  }

  at::Tensor qk_scores(const at::Tensor& queries, Side side) const {
    at::Tensor scores = grouped_matmul(queries, visible_cache(side).to(at::kFloat).mT());
    if (const UnquantizedBand band(cache_[side], positions_, visible_); band.tokens.size() > 0) {
      const at::Tensor part = band.columns_of(scores);
      part.copy_(grouped_matmul(queries, band.exact.mT()).where(band.is_exact, part));
    }
    return scores;
  }

  const BySide<DecodingCache>& cache_;
  const LayerShape& shape_;
  TokenRange positions_;
  TokenRange visible_;
};

/// Scores are float32, and the values are summed in their own type.
at::Tensor attend_in_tiles(const Queries& queries, int64_t sequence,
                           const BySide<DecodingCache>& cache, const LayerShape& shape,
                           const Arithmetic& arithmetic) {
  const TokenRange all = queries.positions();
  const at::Tensor grouped = rounded(queries.vectors[sequence].to(at::kFloat), arithmetic.queries)
                                 .unflatten(0, {shape.kv_heads, -1});
  at::Tensor output = at::empty({shape.heads, all.size(), shape.dim[shape.attended_side()]},
                                queries.vectors.options());
  const int64_t rows = std::max<int64_t>(scores_per_tile(grouped) / (shape.heads * all.end), 16);
  for (int64_t first = 0; first < all.size(); first += rows) {
    const int64_t count = std::min(rows, all.size() - first);
    const AttentionTile tile(cache, shape, {all.begin + first, all.begin + first + count});
    const at::Tensor weights = tile.weights(grouped.narrow(2, first, count), queries.sinks);
    output.narrow(1, first, count)
        .copy_(tile.weighted_values(rounded(weights, arithmetic.probabilities)).flatten(0, 1));
  }
  return output;
}

/// LibTorch prefers cuDNN on Hopper, which compiles a kernel for each new shape. Documents and
/// steps of generation all differ in length, so only long attention repays that.
at::Tensor library_attention(const at::Tensor& queries, const at::Tensor& keys,
                             const at::Tensor& values, const at::Tensor& mask, bool is_causal,
                             double scale) {
  static std::mutex choice;  // the setting is the whole process's
  std::unique_lock lock(choice, std::defer_lock);
  if (queries.is_cuda()) {
    lock.lock();
    at::globalContext().setSDPUseCuDNN(keys.size(2) >= kFewestKeysForCudnn &&
                                       queries.size(2) >= kQueriesPerMask &&
                                       !queries.requires_grad());
  }
  return at::scaled_dot_product_attention(queries, keys, values,
                                          mask.defined() ? std::optional(mask) : std::nullopt, 0.0,
                                          is_causal, scale);
}

/// KV heads join the batch, so that a group shares its keys without a copy.
at::Tensor grouped_attention(const at::Tensor& queries, const BySide<at::Tensor>& cache,
                             const at::Tensor& mask, bool is_causal, double scale) {
  const int64_t group = queries.size(1) / cache.key.size(1);
  const auto shared = [&](const at::Tensor& side) {
    return side.flatten(0, 1).unsqueeze(1).expand({-1, group, -1, -1});
  };
  return library_attention(queries.reshape({-1, group, queries.size(2), queries.size(3)}),
                           shared(cache.key), shared(cache.value), mask, is_causal, scale)
      .reshape({queries.size(0), queries.size(1), queries.size(2), -1});
}

/// By LibTorch's own kernels, which have neither caps nor sinks.
at::Tensor attend_fused(const Queries& queries, const BySide<at::Tensor>& cache,
                        const AttentionSpec& spec) {
  const TokenRange positions = queries.positions();
  const at::Tensor& vectors = queries.vectors;
  // The fastest kernels take no mask.
  const bool is_causal = spec.visible(positions.begin).begin == positions.begin &&
                         spec.visible(positions.end - 1).begin == positions.begin;
  if (!is_causal && positions.size() > kQueriesPerMask) {
    std::vector<at::Tensor> parts;
    for (const at::Tensor& part : vectors.split(kQueriesPerMask, 2)) {
      const int64_t start = positions.begin + std::ssize(parts) * kQueriesPerMask;
      parts.push_back(attend_fused({part, start, {}}, cache, spec));
    }
    return at::cat(parts, 2);
  }
  const TokenRange visible = visible_to_any(positions, spec);
  const at::Tensor mask =
      is_causal || positions.size() == 1 ? at::Tensor() : causal_mask(positions, spec, vectors);
  const auto seen = [&](Side side) { return cache[side].slice(2, visible.begin, visible.end); };
  return grouped_attention(vectors, {seen(Side::key), seen(Side::value)}, mask, is_causal,
                           spec.scale);
}

/// The same for [heads, queries, dim] queries of which some read tokens exact that later ones read
/// quantized. Those tokens follow the cache once more for each way in which they are read, and the
/// mask gives each query one copy.
at::Tensor attend_fused_with_band(const at::Tensor& vectors, TokenRange positions,
                                  const BySide<DecodingCache>& cache, const AttentionSpec& spec) {
  const TokenRange visible = visible_to_any(positions, spec);
  const BySide<UnquantizedBand> bands{{cache.key, positions, visible},
                                      {cache.value, positions, visible}};
  TokenRange band{visible.end, visible.begin};
  for (const Side side : kSides) {
    if (const TokenRange own = bands[side].tokens; own.size() > 0)
      band = {std::min(band.begin, own.begin), std::max(band.end, own.end)};
  }
  std::vector<at::Tensor> masks{causal_mask(positions, spec, vectors)};
  const at::Tensor in_band = masks[0].narrow(1, band.begin - visible.begin, band.size());
  BySide<std::vector<at::Tensor>> copies;
  BySide<at::Tensor> quantized, exact, is_exact;  // NOLINT(readability-isolate-declaration)
  for (const Side side : kSides) {
    const TokenRange own = bands[side].tokens;
    copies[side] = {cache[side].latest.slice(1, visible.begin, visible.end)};
    quantized[side] = exact[side] = cache[side].latest.narrow(1, band.begin, band.size());
    is_exact[side] = in_band.new_zeros(in_band.sizes());
    if (own.size() == 0) continue;
    exact[side] = exact[side].clone();
    exact[side].narrow(1, own.begin - band.begin, own.size()).copy_(bands[side].exact);
    is_exact[side].narrow(1, own.begin - band.begin, own.size()).copy_(bands[side].is_exact);
  }
  const bool go_together =
      cache.key.keep == cache.value.keep && bands.key.tokens == bands.value.tokens;
  for (const BySide<bool> reads_exact : {BySide<bool>{true, true}, {true, false}, {false, true}}) {
    if ((go_together && reads_exact.key != reads_exact.value) ||
        std::ranges::any_of(
            kSides, [&](Side side) { return reads_exact[side] && bands[side].tokens.size() == 0; }))
      continue;
    masks.push_back(in_band.clone());
    for (const Side side : kSides) {
      masks.back().logical_and_(is_exact[side].eq(reads_exact[side]));
      copies[side].push_back(reads_exact[side] ? exact[side] : quantized[side]);
    }
  }
  in_band.masked_fill_(is_exact.key.logical_or(is_exact.value), false);
  return grouped_attention(
      vectors.unsqueeze(0),
      {at::cat(copies.key, 1).unsqueeze(0), at::cat(copies.value, 1).unsqueeze(0)},
      at::cat(masks, 1), false, spec.scale)[0];
}

}  // namespace

BySide<DecodingCache> in_float32(const BySide<DecodingCache>& cache, int64_t end) {
  BySide<DecodingCache> wide = cache;
  for (const Side side : kSides) {
    wide[side].latest = cache[side].latest.slice(1, 0, end).to(at::kFloat);
    if (cache[side].unquantized.defined())
      wide[side].unquantized = cache[side].unquantized.to(at::kFloat);
  }
  return wide;
}

at::Tensor arange_like(TokenRange range, const at::Tensor& like) {
  return at::arange(range.begin, range.end, like.options().dtype(at::kLong));
}

TokenRange visible_to_any(TokenRange positions, const AttentionSpec& spec) {
  return {spec.visible(positions.begin).begin, positions.end};
}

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

at::Tensor grouped_matmul(const at::Tensor& rows, const at::Tensor& matrices) {
  return rows.flatten(1, 2).bmm(matrices).unflatten(1, {rows.size(1), -1});
}

at::Tensor softmax_weights(const at::Tensor& products, const at::Tensor& positions,
                           TokenRange tokens, const AttentionSpec& spec, const at::Tensor& sinks) {
  softcap(products.mul_(spec.scale), spec.cap)
      .masked_fill_(causal_mask(positions, tokens, spec).logical_not(), -INFINITY);
  return softmax_with(products, sinks.defined() ? sinks.view({products.size(0), -1, 1, 1}) : sinks);
}

at::Tensor attend(const Queries& queries, const BySide<at::Tensor>& cache,
                  const LayerShape& shape) {
  const bool is_own = suits_own_kernel(queries, shape);
  if (is_own || shape.attention.cap > 0 || queries.sinks.defined()) {
    std::vector<at::Tensor> outputs(queries.vectors.size(0));
    for (int64_t i = 0; i < std::ssize(outputs); ++i) {
      const BySide<DecodingCache> own{{cache.key[i]}, {cache.value[i]}};
      outputs[i] = is_own ? attend_on_cpu(queries, i, own, shape)
                          : attend_in_tiles(queries, i, own, shape, {});
    }
    return outputs.size() == 1 ? outputs[0].unsqueeze(0) : at::stack(outputs);
  }
  if (!shape.mla) return attend_fused(queries, cache, shape.attention);
  // The RoPE key is also summed as a value, and dropped, as a CPU's fused kernel needs keys and
  // values of one size.
  const int64_t end = queries.positions().end;
  const at::Tensor both = at::cat({cache.key.slice(2, 0, end), cache.value.slice(2, 0, end)}, -1);
  return attend_fused(queries, {both, both}, shape.attention).narrow(-1, 0, shape.dim.key);
}

at::Tensor attend_ragged(const Queries& queries, const BySide<at::Tensor>& cache,
                         const LayerShape& shape) {
  const auto [first, last] = std::ranges::minmax(queries.ragged->on_host);
  const TokenRange visible = visible_to_any({first, last + 1}, shape.attention);
  const auto part_of = [&](Side side) { return cache[side].slice(2, visible.begin, visible.end); };
  // A group's heads take the place of queries, so each key is read once.
  const at::Tensor grouped = queries.vectors.reshape(
      {queries.vectors.size(0), shape.kv_heads, -1, queries.vectors.size(3)});
  const at::Tensor keys =
      shape.mla ? at::cat({part_of(Side::key), part_of(Side::value)}, -1) : part_of(Side::key);
  const at::Tensor mask =
      causal_mask(queries.ragged->on_device.view({-1, 1, 1, 1}), visible, shape.attention);
  const at::Tensor values = part_of(shape.attended_side());
  at::Tensor output;
  if (shape.attention.cap == 0 && !queries.sinks.defined() && !shape.mla) {
    output = library_attention(grouped, keys, values, mask, false, shape.attention.scale);
  } else {
    const at::Tensor scores = grouped.to(at::kFloat).matmul(keys.to(at::kFloat).mT());
    softcap(scores.mul_(shape.attention.scale), shape.attention.cap)
        .masked_fill_(mask.logical_not(), -INFINITY);
    const at::Tensor sinks =
        queries.sinks.defined() ? queries.sinks.view({1, shape.kv_heads, -1, 1}) : queries.sinks;
    output = softmax_with(scores, sinks).to(values.scalar_type()).matmul(values);
  }
  return output.reshape({output.size(0), shape.heads, 1, -1});
}

at::Tensor Positions::as_tensor(int64_t count, at::TensorOptions options) const {
  return ragged != nullptr ? ragged->on_device.to(options).view({-1, 1, 1, 1})
                           : at::arange(start, start + count, options).unsqueeze(1);
}

at::Tensor attend_as_decoding(const Queries& queries, int64_t sequence,
                              const BySide<DecodingCache>& cache, const LayerShape& shape,
                              const Arithmetic& arithmetic) {
  if (!arithmetic.is_lossy() && suits_own_kernel(queries, shape))
    return attend_on_cpu(queries, sequence, cache, shape);
  if (arithmetic.is_lossy() || shape.attention.cap > 0 || queries.sinks.defined() || shape.mla)
    return attend_in_float32(queries, sequence, cache, shape, arithmetic);
  std::vector<at::Tensor> parts;
  int64_t first = queries.start;
  for (const at::Tensor& part : queries.vectors[sequence].split(kQueriesPerMask, 1)) {
    const TokenRange positions{first, first + part.size(1)};
    parts.push_back(attend_fused_with_band(part, positions, cache, shape.attention));
    first = positions.end;
  }
  return at::cat(parts, 1);
}

at::Tensor attend_in_float32(const Queries& queries, int64_t sequence,
                             const BySide<DecodingCache>& cache, const LayerShape& shape,
                             const Arithmetic& arithmetic) {
  return attend_in_tiles(queries, sequence, in_float32(cache, queries.positions().end), shape,
                         arithmetic);
}

}  // namespace kvlens
