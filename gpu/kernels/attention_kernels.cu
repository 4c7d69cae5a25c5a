// Attention error in four steps over a bounded band of rows: score, weigh, mix, finish.
// docs/metrics.md derives the formulas. A row of a KV head is a (query, head of the group) pair.

#include <algorithm>

#include "gpu/kernels/block.cuh"
#include "gpu/kernels/launch.h"

namespace kvlens::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kTile = 64;   // a block computes kTile × kTile sums,
constexpr int kPatch = 4;   // each thread kPatch × kPatch of them,
constexpr int kDepth = 16;  // over kDepth terms at a time
constexpr int64_t kTokensPerSplit = 1024;
constexpr int64_t kBandScores = int64_t{1} << 26;

struct Row {
  int64_t head;
  int64_t query;
  TokenRange visible;  // empty for a row past the band
  TokenRange quantized_keys;
  TokenRange quantized_values;
};

struct Band {
  TensorView queries, rounded_queries, keys, values, decoded_keys, decoded_values;
  const int64_t* positions;
  const float* sinks;
  AttentionSpec spec;
  BySide<Keep> keep;
  Operand probabilities;
  int64_t first_row;
  int64_t rows;
  int64_t splits;
  float* exact;    // [KV head, row, token]: scores, then weights
  float* change;   // the same shape: what quantization adds to them
  float* outputs;  // [KV head, row, split, channel]
  float* errors;
  QueryError* results;

  __device__ Row row(int64_t kv_head, int64_t index) const {
    if (index >= rows) return {};
    const int64_t group = queries.extent.heads / keys.extent.heads;
    const int64_t query = (first_row + index) / group;
    return {kv_head * group + (first_row + index) % group, query, spec.visible(positions[query]),
            keep.key.quantized(positions[query] + 1), keep.value.quantized(positions[query] + 1)};
  }
  __device__ int64_t score_index(int64_t kv_head, int64_t row, int64_t token) const {
    return (kv_head * rows + row) * keys.extent.tokens + token;
  }
  __device__ int64_t output_index(int64_t kv_head, int64_t row, int64_t split, int64_t c) const {
    return ((kv_head * rows + row) * splits + split) * values.extent.dim + c;
  }
};

struct Element {
  float exact = 0;
  float change = 0;
};

/// Zero outside the tensor. Only the tokens that some query reads `quantized` have a change.
__device__ Element element(const TensorView& tensor, const TensorView& decoded,
                           TokenRange quantized, int64_t head, int64_t token, int64_t channel) {
  if (token >= tensor.extent.tokens || channel >= tensor.extent.dim) return {};
  const float exact = tensor.at(head, token, channel);
  if (!quantized.contains(token)) return {exact, 0};
  return {exact, decoded.at(head, token, channel) - exact};
}

/// kDepth terms of one side of a product. The padding spreads a column over the banks.
struct alignas(16) Panel {
  float at[kDepth][kTile + 4];
};
using Patch = float[kPatch][kPatch];

__device__ int patch_row() { return thread_index() / (kTile / kPatch) * kPatch; }
__device__ int patch_column() { return thread_index() % (kTile / kPatch) * kPatch; }

__device__ void accumulate(const Panel& rows, const Panel& columns, int term, Patch& sums) {
  const auto row = *reinterpret_cast<const float4*>(&rows.at[term][patch_row()]);
  const auto column = *reinterpret_cast<const float4*>(&columns.at[term][patch_column()]);
  const float a[] = {row.x, row.y, row.z, row.w};
  const float b[] = {column.x, column.y, column.z, column.w};
#pragma unroll
  for (int i = 0; i < kPatch * kPatch; ++i) {
    sums[i / kPatch][i % kPatch] = fmaf(a[i / kPatch], b[i % kPatch], sums[i / kPatch][i % kPatch]);
  }
}

/// Fills `rows` for the block, and tells whether any of them sees one of `tokens`.
__device__ bool load_rows(const Band& band, int64_t first, TokenRange tokens, Row* rows) {
  bool sees = false;
  if (thread_index() < kTile) {
    const Row row = rows[thread_index()] = band.row(blockIdx.z, first + thread_index());
    sees = row.visible.begin < tokens.end && tokens.begin < row.visible.end;
  }
  return __syncthreads_or(static_cast<int>(sees)) != 0;
}

__device__ Row* shared_rows() {
  __shared__ int64_t storage[kTile * sizeof(Row) / sizeof(int64_t)];
  return reinterpret_cast<Row*>(storage);
}

template <bool RoundsQueries>
__global__ void __launch_bounds__(kThreads) score_kernel(const __grid_constant__ Band band) {
  __shared__ Panel queries, query_changes, keys, key_changes;
  const int64_t first_token = int64_t{blockIdx.x} * kTile;
  const int64_t first_row = int64_t{blockIdx.y} * kTile;
  Row* rows = shared_rows();
  if (!load_rows(band, first_row, {first_token, first_token + kTile}, rows)) return;

  Patch scores = {};
  Patch shifts = {};  // from the keys
  Patch query_shifts = {};
  const TokenRange quantized = band.keep.key.quantized(band.keys.extent.tokens);
  for (int64_t first_channel = 0; first_channel < band.keys.extent.dim; first_channel += kDepth) {
    const int term = thread_index() % kDepth;
    const int64_t channel = first_channel + term;
#pragma unroll
    for (int i = thread_index() / kDepth; i < kTile; i += kThreads / kDepth) {
      const auto query = [&](const TensorView& from) {
        return channel < band.keys.extent.dim
                   ? from.at(rows[i].head, rows[i].query, channel) * band.spec.scale
                   : 0;
      };
      queries.at[term][i] = query(band.queries);
      if constexpr (RoundsQueries)
        query_changes.at[term][i] = query(band.rounded_queries) - queries.at[term][i];
      const Element key =
          element(band.keys, band.decoded_keys, quantized, blockIdx.z, first_token + i, channel);
      keys.at[term][i] = key.exact;
      key_changes.at[term][i] = key.change;
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kDepth; ++k) {
      accumulate(queries, keys, k, scores);
      accumulate(queries, key_changes, k, shifts);
      if constexpr (RoundsQueries) {
        accumulate(query_changes, key_changes, k, shifts);
        accumulate(query_changes, keys, k, query_shifts);
      }
    }
    __syncthreads();
  }

  const auto capped = [&](float score) { return band.spec.cap * tanhf(score / band.spec.cap); };
#pragma unroll
  for (int i = 0; i < kPatch * kPatch; ++i) {
    const int row = patch_row() + i / kPatch;
    const int64_t token = first_token + patch_column() + i % kPatch;
    if (!rows[row].visible.contains(token)) continue;
    float score = scores[i / kPatch][i % kPatch];
    float shift = rows[row].quantized_keys.contains(token) ? shifts[i / kPatch][i % kPatch] : 0;
    if constexpr (RoundsQueries) shift += query_shifts[i / kPatch][i % kPatch];
    if (band.spec.cap > 0) {
      shift = capped(score + shift) - capped(score);
      score = capped(score);
    }
    band.exact[band.score_index(blockIdx.z, first_row + row, token)] = score;
    band.change[band.score_index(blockIdx.z, first_row + row, token)] = shift;
  }
}

__device__ LogitSums sum_logits(const float* scores, const float* shifts, TokenRange visible) {
  float sums[3] = {};
  for (int64_t t = visible.begin + thread_index(); t < visible.end; t += kThreads) {
    sums[0] = fmaf(scores[t], scores[t], sums[0]);
    sums[1] = fmaf(scores[t], shifts[t], sums[1]);
    sums[2] = fmaf(shifts[t], shifts[t], sums[2]);
  }
  const auto total = [&](int i) { return reduce_block<kThreads>(double{sums[i]}, Plus()); };
  return {total(0), total(1), total(2), static_cast<double>(visible.size())};
}

/// Rounds the quantized pass's weights, which changes their gains.
__device__ void round_weights(Operand operand, const float* weights, float* gains,
                              TokenRange visible) {
  float top = 0;
  for (int64_t t = visible.begin + thread_index(); t < visible.end; t += kThreads)
    top = fmaxf(top, weights[t] + gains[t]);
  top = reduce_block<kThreads>(top, Larger());
  for (int64_t t = visible.begin + thread_index(); t < visible.end; t += kThreads) {
    gains[t] = operand.rounded(weights[t] + gains[t], top) - weights[t];
  }
}

/// Turns one row's scores into weights and its shifts into changes of weight, and sums its KL.
__global__ void __launch_bounds__(kThreads) weigh_kernel(const __grid_constant__ Band band) {
  const Row row = band.row(blockIdx.y, blockIdx.x);
  float* exact = band.exact + band.score_index(blockIdx.y, blockIdx.x, 0);
  float* change = band.change + band.score_index(blockIdx.y, blockIdx.x, 0);
  float sink[] = {band.sinks == nullptr ? 0 : band.sinks[row.head], 0};
  const auto for_each_score = [&](auto visit) {
    for (int64_t t = row.visible.begin + thread_index(); t < row.visible.end; t += kThreads) {
      visit(exact[t], change[t]);
    }
    if (band.sinks != nullptr && thread_index() == 0) visit(sink[0], sink[1]);
  };

  const LogitSums logits = sum_logits(exact, change, row.visible);
  float top = -INFINITY;
  for_each_score([&](float score, float /*shift*/) { top = fmaxf(top, score); });
  top = reduce_block<kThreads>(top, Larger());
  float shifted_top = -INFINITY;
  for_each_score(
      [&](float score, float shift) { shifted_top = fmaxf(shifted_top, score - top + shift); });
  shifted_top = reduce_block<kThreads>(shifted_top, Larger());

  double total = 0;
  double shifted_total = 0;
  for_each_score([&](float score, float shift) {
    total += expf(score - top);
    shifted_total += expf(score - top + shift - shifted_top);
  });
  const auto log_total = static_cast<float>(log(reduce_block<kThreads>(total, Plus())));
  const float total_shift = shifted_top +
                            static_cast<float>(log(reduce_block<kThreads>(shifted_total, Plus()))) -
                            log_total;

  double kl = 0;
  for_each_score([&](float& score, float& shift) {
    const float log_weight = score - top - log_total;
    const float log_ratio = shift - total_shift;
    const float weight = expf(log_weight);
    const float gain =
        fabsf(log_ratio) < 1 ? weight * expm1f(log_ratio) : expf(log_weight + log_ratio) - weight;
    kl += fmaf(-weight, log_ratio, gain);
    score = weight;
    shift = gain;
  });
  kl = reduce_block<kThreads>(kl, Plus());
  if (band.probabilities.is_lossy()) round_weights(band.probabilities, exact, change, row.visible);
  if (thread_index() == 0) {
    band.results[row.head * band.queries.extent.tokens + row.query] = {
        .kl = kl < 0 ? 0 : kl,
        .output = {},
        .logits = logits,
        .first_weight = row.visible.begin == 0 ? exact[0] : 0};
  }
}

/// One split's share of the exact outputs and of their errors.
__global__ void __launch_bounds__(kThreads) mix_kernel(const __grid_constant__ Band band) {
  __shared__ Panel weights, gains, quantized_weights, values, value_changes;
  const int64_t split = blockIdx.x % band.splits;
  const int64_t first_channel = blockIdx.x / band.splits * kTile;
  const int64_t first_row = int64_t{blockIdx.y} * kTile;
  TokenRange tokens{split * kTokensPerSplit, (split + 1) * kTokensPerSplit};
  if (tokens.end > band.keys.extent.tokens) tokens.end = band.keys.extent.tokens;
  Row* rows = shared_rows();
  if (!load_rows(band, first_row, tokens, rows)) tokens = {};

  Patch outputs = {};
  Patch errors = {};
  const TokenRange quantized = band.keep.value.quantized(band.keys.extent.tokens);
  for (int64_t first_token = tokens.begin; first_token < tokens.end; first_token += kDepth) {
#pragma unroll
    for (int i = thread_index(); i < kTile * kDepth; i += kThreads) {
      const int row = i / kDepth;
      const int term = i % kDepth;
      const int64_t index = band.score_index(blockIdx.z, first_row + row, first_token + term);
      const bool visible = rows[row].visible.contains(first_token + term);
      const float weight = visible ? band.exact[index] : 0;
      const float gain = visible ? band.change[index] : 0;
      weights.at[term][row] = weight;
      gains.at[term][row] = gain;
      quantized_weights.at[term][row] =
          rows[row].quantized_values.contains(first_token + term) ? weight + gain : 0;

      const Element value = element(band.values, band.decoded_values, quantized, blockIdx.z,
                                    first_token + i / kTile, first_channel + i % kTile);
      values.at[i / kTile][i % kTile] = value.exact;
      value_changes.at[i / kTile][i % kTile] = value.change;
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kDepth; ++k) {
      accumulate(weights, values, k, outputs);
      accumulate(gains, values, k, errors);
      accumulate(quantized_weights, value_changes, k, errors);
    }
    __syncthreads();
  }

#pragma unroll
  for (int i = 0; i < kPatch * kPatch; ++i) {
    const int64_t row = first_row + patch_row() + i / kPatch;
    const int64_t channel = first_channel + patch_column() + i % kPatch;
    if (row >= band.rows || channel >= band.values.extent.dim) continue;
    band.outputs[band.output_index(blockIdx.z, row, split, channel)] =
        outputs[i / kPatch][i % kPatch];
    band.errors[band.output_index(blockIdx.z, row, split, channel)] =
        errors[i / kPatch][i % kPatch];
  }
}

__global__ void __launch_bounds__(kThreads) finish_kernel(const __grid_constant__ Band band) {
  SquaredError sums;
  for (int64_t channel = thread_index(); channel < band.values.extent.dim; channel += kThreads) {
    double output = 0;
    double error = 0;
    for (int64_t split = 0; split < band.splits; ++split) {
      output += band.outputs[band.output_index(blockIdx.y, blockIdx.x, split, channel)];
      error += band.errors[band.output_index(blockIdx.y, blockIdx.x, split, channel)];
    }
    sums += {error * error, output * output};
  }
  sums = {reduce_block<kThreads>(sums.error, Plus()), reduce_block<kThreads>(sums.energy, Plus())};
  if (thread_index() == 0) {
    const Row row = band.row(blockIdx.y, blockIdx.x);
    band.results[row.head * band.queries.extent.tokens + row.query].output = sums;
  }
}

/// How a problem is cut into bands, and the scratch floats of each array.
struct BandSizes {
  explicit BandSizes(const AttentionProblem& problem) {
    const Extent values = problem.values.extent;
    all_rows = problem.queries.extent.heads / values.heads * problem.queries.extent.tokens;
    const int64_t fitting = kBandScores / (values.heads * std::max(values.tokens, values.dim));
    rows = std::min(all_rows, std::clamp<int64_t>(fitting / kTile, 1, 1024) * kTile);
    splits = ceil_div(values.tokens, kTokensPerSplit);
    scores = values.heads * rows * values.tokens;
    outputs = values.heads * rows * splits * values.dim;
  }

  int64_t all_rows;
  int64_t rows;
  int64_t splits;
  int64_t scores;
  int64_t outputs;
};

}  // namespace

int64_t attention_scratch_floats(const AttentionProblem& problem) {
  const BandSizes sizes(problem);
  return 2 * (sizes.scores + sizes.outputs);
}

cudaError_t launch_attention_error(const AttentionProblem& problem, const int64_t* positions,
                                   const float* sinks, float* scratch, QueryError* results,
                                   cudaStream_t stream) {
  const BandSizes sizes(problem);
  const Extent values = problem.values.extent;
  Band band{.queries = problem.queries,
            .rounded_queries = problem.rounded_queries,
            .keys = problem.keys,
            .values = problem.values,
            .decoded_keys = problem.decoded_keys,
            .decoded_values = problem.decoded_values,
            .positions = positions,
            .sinks = sinks,
            .spec = problem.spec,
            .keep = problem.keep,
            .probabilities = problem.probabilities,
            .first_row = 0,
            .rows = 0,
            .splits = sizes.splits,
            .exact = scratch,
            .change = scratch + sizes.scores,
            .outputs = scratch + 2 * sizes.scores,
            .errors = scratch + 2 * sizes.scores + sizes.outputs,
            .results = results};
  cudaError_t status = cudaSuccess;
  const auto run = [&](auto kernel, Grid grid) {
    if (status == cudaSuccess) status = launch(kernel, grid, kThreads, stream, band);
  };
  const auto tiles = [](int64_t count) { return ceil_div<int64_t>(count, kTile); };
  for (; band.first_row < sizes.all_rows; band.first_row += sizes.rows) {
    band.rows = std::min(sizes.rows, sizes.all_rows - band.first_row);
    run(problem.rounded_queries.data == nullptr ? score_kernel<false> : score_kernel<true>,
        {tiles(values.tokens), tiles(band.rows), values.heads});
    run(weigh_kernel, {band.rows, values.heads});
    run(mix_kernel, {sizes.splits * tiles(values.dim), tiles(band.rows), values.heads});
    run(finish_kernel, {band.rows, values.heads});
  }
  return status;
}

}  // namespace kvlens::gpu
