// Attention error in four steps over a bounded band of rows: score, weigh, mix, finish.
// docs/metrics.md derives the formulas. A row of a KV head is a (query, head of the group) pair.

#include <algorithm>

#include "gpu/kernels/errors/panel.cuh"
#include "gpu/kernels/launch.h"

namespace kvlens::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int64_t kLongRow = 16384;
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
  BySide<TokenRange> ever_quantized;
  Operand probabilities;
  int64_t first_row;
  int64_t rows;
  int64_t splits;
  int64_t padded_tokens;  // to whole tiles
  float* exact;           // [KV head, row, token]: scores, then weights
  float* change;          // the same shape: what quantization adds to them
  float* outputs;         // [KV head, row, split, channel]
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
    return (kv_head * rows + row) * padded_tokens + token;
  }
  __device__ int64_t output_index(int64_t kv_head, int64_t row, int64_t split, int64_t c) const {
    return ((kv_head * rows + row) * splits + split) * values.extent.dim + c;
  }
};

/// A thread's part of one panel of exact numbers and one of what quantization adds to them.
template <typename AnyPanel>
struct Pairs {
  const TensorView& exact;
  const TensorView& lossy;
  FetchedRun runs[kRunsPerThread][2];

  /// `place(row)` gives the head and the token.
  template <typename Place>
  __device__ __forceinline__ void fetch(int first_channel, Place place) {
    AnyPanel::each_run([&](int round, int row, int column) {
      const auto [head, token] = place(row);
      runs[round][0].fetch(exact, head, token, first_channel + column);
      if (lossy.data != nullptr) runs[round][1].fetch(lossy, head, token, first_channel + column);
    });
  }

  template <typename HasChanged>
  __device__ __forceinline__ void store(AnyPanel& numbers, AnyPanel& changes,
                                        HasChanged has_changed) const {
    AnyPanel::each_run([&](int round, int row, int column) {
      Run x;
      runs[round][0].read(exact.dtype, x);
      numbers.set(row, column, x);
      if (lossy.data == nullptr) return;
      Run change;
      runs[round][1].read(lossy.dtype, change);
      unrolled<kRun>([&](int i) { change[i] = has_changed(row) ? change[i] - x[i] : 0; });
      changes.set(row, column, change);
    });
  }
};

struct VectorPlace {
  int64_t head;
  int64_t token;
};

/// Fills `rows` for the block, and tells whether any of them sees one of `tokens`.
__device__ bool describe_rows(const Band& band, int64_t first, TokenRange tokens, Row* rows) {
  bool sees = false;
  if (thread_index() < kTile) {
    const Row row = rows[thread_index()] = band.row(blockIdx.z, first + thread_index());
    sees = row.visible.begin < tokens.end && tokens.begin < row.visible.end;
  }
  return __syncthreads_or(static_cast<int>(sees)) != 0;
}

/// Neighbouring blocks differ in their rows, so that they find each other's tokens in L2.
struct BlockPlace {
  __device__ explicit BlockPlace(const Band& band) {
    const auto row_tiles = static_cast<unsigned>(ceil_div<int64_t>(band.rows, kTile));
    first_row = blockIdx.x % row_tiles * kTile;
    index = blockIdx.x / row_tiles;
  }

  int64_t first_row;
  int64_t index;
};

struct ScoreMemory {
  Row rows[kTile];
  TermsAcross queries, keys, key_changes, query_changes;
};

template <bool RoundsQueries>
__global__ void __launch_bounds__(kPanelThreads, RoundsQueries ? 2 : 3)
    score_kernel(const __grid_constant__ Band band) {
  auto& at = *reinterpret_cast<ScoreMemory*>(block_memory());
  const BlockPlace place(band);
  const int64_t first_token = place.index * kTile;
  if (!describe_rows(band, place.first_row, {first_token, first_token + kTile}, at.rows)) return;

  const TensorView unrounded;
  Pairs<TermsAcross> fetched_keys{band.keys, band.decoded_keys, {}};
  Pairs<TermsAcross> fetched_queries{
      band.queries, RoundsQueries ? band.rounded_queries : unrounded, {}};
  const auto fetch = [&](int first_channel) {
    fetched_keys.fetch(first_channel, [&](int row) {
      return VectorPlace{blockIdx.z, first_token + row};
    });
    fetched_queries.fetch(first_channel, [&](int row) {
      return VectorPlace{at.rows[row].head, at.rows[row].query};
    });
  };
  fetch(0);
  Patch scores;
  Patch shifts;  // from the keys
  Patch query_shifts;
  for (int first_channel = 0; first_channel < band.keys.extent.dim; first_channel += kDepth) {
    fetched_keys.store(at.keys, at.key_changes, [&](int row) {
      return band.ever_quantized.key.contains(first_token + row);
    });
    fetched_queries.store(at.queries, at.query_changes, [](int /*row*/) { return true; });
    if (first_channel + kDepth < band.keys.extent.dim) fetch(first_channel + kDepth);
    __syncthreads();
#pragma unroll 1
    for (int term = 0; term < kDepth; term += 16) {
      Fragments queries, keys, key_changes;
      load_rows(at.queries, term, queries);
      load_columns(at.keys, term, keys);
      scores.add(queries, keys);
      load_columns(at.key_changes, term, key_changes);
      shifts.add(queries, key_changes);
      if constexpr (RoundsQueries) {
        load_rows(at.query_changes, term, queries);
        shifts.add(queries, key_changes);
        query_shifts.add(queries, keys);
      }
    }
    __syncthreads();
  }

  const auto capped = [&](float score) { return band.spec.cap * tanhf(score / band.spec.cap); };
  unrolled<4 * 4>([&](int i) {
    const int64_t row = place.first_row + Patch::row(i / 4);
    if (row >= band.rows) return;
    const int64_t token = first_token + Patch::column(i % 4);
    float score[2];
    float shift[2];
    unrolled<2>([&](int half) {
      const bool is_quantized = at.rows[Patch::row(i / 4)].quantized_keys.contains(token + half);
      score[half] = scores.at(i / 4, i % 4, half) * band.spec.scale;
      shift[half] = ((is_quantized ? shifts.at(i / 4, i % 4, half) : 0) +
                     query_shifts.at(i / 4, i % 4, half)) *
                    band.spec.scale;
      if (band.spec.cap <= 0) return;
      shift[half] = capped(score[half] + shift[half]) - capped(score[half]);
      score[half] = capped(score[half]);
    });
    const int64_t index = band.score_index(blockIdx.z, row, token);
    *reinterpret_cast<float2*>(band.exact + index) = {score[0], score[1]};
    *reinterpret_cast<float2*>(band.change + index) = {shift[0], shift[1]};
  });
}

/// Calls `visit(exact, change)` for this thread's share of a row, and stores them if it takes them
/// by reference. The row is padded, so it moves in whole quads.
template <typename Visit>
__device__ __forceinline__ void visit_row(float* exact, float* change, TokenRange visible,
                                          Visit visit) {
  const auto begin = static_cast<int>(visible.begin);
  const auto end = static_cast<int>(visible.end);
#pragma unroll 2
  for (int quad = begin / 4 + thread_index(); 4 * quad < end;
       quad += static_cast<int>(blockDim.x)) {
    float4 a = reinterpret_cast<const float4*>(exact)[quad];
    float4 b = reinterpret_cast<const float4*>(change)[quad];
    const auto within = [&](int i) { return 4 * quad + i >= begin && 4 * quad + i < end; };
    if (within(0)) visit(a.x, b.x);
    if (within(1)) visit(a.y, b.y);
    if (within(2)) visit(a.z, b.z);
    if (within(3)) visit(a.w, b.w);
    if constexpr (!std::is_invocable_v<Visit, float, float>) {
      reinterpret_cast<float4*>(exact)[quad] = a;
      reinterpret_cast<float4*>(change)[quad] = b;
    }
  }
}

/// Rounds the quantized pass's weights, which changes their gains.
__device__ void round_weights(Operand operand, float* weights, float* gains, TokenRange visible) {
  float top = 0;
  visit_row(weights, gains, visible,
            [&](float weight, float gain) { top = fmaxf(top, weight + gain); });
  top = reduce_block(top, Larger());
  visit_row(weights, gains, visible, [&](float weight, float& gain) {
    gain = operand.rounded(weight + gain, top) - weight;
  });
}

/// Turns one row's scores into weights and its shifts into changes of weight, and sums its KL.
__global__ void __launch_bounds__(kMostThreads) weigh_kernel(const __grid_constant__ Band band) {
  const Row row = band.row(blockIdx.y, blockIdx.x);
  float* exact = band.exact + band.score_index(blockIdx.y, blockIdx.x, 0);
  float* change = band.change + band.score_index(blockIdx.y, blockIdx.x, 0);
  float sink[] = {band.sinks == nullptr ? 0 : band.sinks[row.head], 0};
  const auto for_each_token = [&](auto visit) { visit_row(exact, change, row.visible, visit); };
  const auto for_each_score = [&](auto visit) {
    for_each_token(visit);
    if (band.sinks != nullptr && thread_index() == 0) visit(sink[0], sink[1]);
  };

  float top = band.sinks == nullptr ? -INFINITY : sink[0];
  float shifted_top = top;
  float sums[3] = {};
  for_each_token([&](float score, float shift) {
    top = fmaxf(top, score);
    shifted_top = fmaxf(shifted_top, score + shift);
    sums[0] = fmaf(score, score, sums[0]);
    sums[1] = fmaf(score, shift, sums[1]);
    sums[2] = fmaf(shift, shift, sums[2]);
  });
  const auto summed = [&](int i) { return reduce_block(double{sums[i]}, Plus()); };
  const LogitSums logits{summed(0), summed(1), summed(2), static_cast<double>(row.visible.size())};
  top = reduce_block(top, Larger());
  shifted_top = reduce_block(shifted_top, Larger()) - top;

  double total = 0;
  double shifted_total = 0;
  for_each_score([&](float score, float shift) {
    total += expf(score - top);
    shifted_total += expf(score - top + shift - shifted_top);
  });
  const auto log_total = static_cast<float>(log(reduce_block(total, Plus())));
  const float total_shift =
      shifted_top + static_cast<float>(log(reduce_block(shifted_total, Plus()))) - log_total;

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
  kl = reduce_block(kl, Plus());
  if (band.probabilities.is_lossy()) round_weights(band.probabilities, exact, change, row.visible);
  if (thread_index() == 0) {
    band.results[row.head * band.queries.extent.tokens + row.query] = {
        .kl = kl < 0 ? 0 : kl,
        .output = {},
        .logits = logits,
        .first_weight = row.visible.begin == 0 ? exact[0] : 0};
  }
}

struct MixMemory {
  Row rows[kTile];
  TermsAcross weights, gains, quantized_weights;
  TermsDown values, value_changes;
};

/// A thread's part of the weights and their gains.
struct Weights {
  uint32_t words[kRunsPerThread][2][kRun];

  __device__ __forceinline__ void fetch(const Band& band, int64_t first_row, int64_t first_token,
                                        const Row* rows) {
    TermsAcross::each_run([&](int round, int row, int column) {
      if (bits_within(rows[row].visible, first_token + column) == 0) return;
      const int64_t index = band.score_index(blockIdx.z, first_row + row, first_token + column);
      load_words<kRun>(band.exact + index, words[round][0]);
      load_words<kRun>(band.change + index, words[round][1]);
    });
  }

  __device__ __forceinline__ void store(int64_t first_token, MixMemory& at) const {
    TermsAcross::each_run([&](int round, int row, int column) {
      const uint32_t visible = bits_within(at.rows[row].visible, first_token + column);
      const uint32_t quantized = bits_within(at.rows[row].quantized_values, first_token + column);
      Run weights, gains, quantized_weights;
      unrolled<kRun>([&](int i) {
        weights[i] = (visible >> i & 1) != 0 ? float_from_bits(words[round][0][i]) : 0;
        gains[i] = (visible >> i & 1) != 0 ? float_from_bits(words[round][1][i]) : 0;
        quantized_weights[i] = (quantized >> i & 1) != 0 ? weights[i] + gains[i] : 0;
      });
      at.weights.set(row, column, weights);
      at.gains.set(row, column, gains);
      at.quantized_weights.set(row, column, quantized_weights);
    });
  }

  /// One bit for each token of a run.
  __device__ static uint32_t bits_within(TokenRange range, int64_t first) {
    const auto below = [=](int64_t end) {
      return (1U << min(max(static_cast<int>(end - first), 0), kRun)) - 1;
    };
    return below(range.end) & ~below(range.begin);
  }
};

/// One split's share of the exact outputs and of their errors.
__global__ void __launch_bounds__(kPanelThreads, 3) mix_kernel(const __grid_constant__ Band band) {
  auto& at = *reinterpret_cast<MixMemory*>(block_memory());
  const BlockPlace place(band);
  const auto channel_tiles = ceil_div<int64_t>(band.values.extent.dim, kTile);
  const int64_t split = place.index / channel_tiles;
  const auto first_channel = static_cast<int>(place.index % channel_tiles * kTile);
  TokenRange tokens{split * kTokensPerSplit, (split + 1) * kTokensPerSplit};
  if (tokens.end > band.keys.extent.tokens) tokens.end = band.keys.extent.tokens;
  if (!describe_rows(band, place.first_row, tokens, at.rows)) tokens = {};

  Patch outputs;
  Patch errors;
  for (int64_t first_token = tokens.begin; first_token < tokens.end; first_token += kDepth) {
    Weights fetched_weights{};
    Pairs<TermsDown> fetched_values{band.values, band.decoded_values, {}};
    fetched_weights.fetch(band, place.first_row, first_token, at.rows);
    fetched_values.fetch(first_channel, [&](int row) {
      return VectorPlace{blockIdx.z, first_token + row};
    });
    fetched_weights.store(first_token, at);
    fetched_values.store(at.values, at.value_changes, [&](int row) {
      return band.ever_quantized.value.contains(first_token + row);
    });
    __syncthreads();
#pragma unroll 1
    for (int term = 0; term < kDepth; term += 16) {
      Fragments weights, values;
      load_columns(at.values, term, values);
      load_rows(at.weights, term, weights);
      outputs.add(weights, values);
      load_rows(at.gains, term, weights);
      errors.add(weights, values);
      load_columns(at.value_changes, term, values);
      load_rows(at.quantized_weights, term, weights);
      errors.add(weights, values);
    }
    __syncthreads();
  }

  unrolled<4 * 4 * 2>([&](int i) {
    const int64_t row = place.first_row + Patch::row(i / 8);
    const int channel = first_channel + Patch::column(i / 2 % 4) + i % 2;
    if (row >= band.rows || channel >= band.values.extent.dim) return;
    const int64_t index = band.output_index(blockIdx.z, row, split, channel);
    band.outputs[index] = outputs.at(i / 8, i / 2 % 4, i % 2);
    band.errors[index] = errors.at(i / 8, i / 2 % 4, i % 2);
  });
}

__global__ void __launch_bounds__(kThreads) finish_kernel(const __grid_constant__ Band band) {
  SquaredError sums;
  for (int64_t channel = thread_index(); channel < band.values.extent.dim; channel += kThreads) {
    double output = 0;
    double error = 0;
#pragma unroll 8
    for (int64_t split = 0; split < band.splits; ++split) {
      output += band.outputs[band.output_index(blockIdx.y, blockIdx.x, split, channel)];
      error += band.errors[band.output_index(blockIdx.y, blockIdx.x, split, channel)];
    }
    sums += {error * error, output * output};
  }
  sums = {reduce_block(sums.error, Plus()), reduce_block(sums.energy, Plus())};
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
    const int64_t fitting =
        kBandScores / (values.heads * std::max<int64_t>({values.tokens, values.dim, kTile}));
    rows = std::min(all_rows, std::clamp<int64_t>(fitting / kTile, 1, 1024) * kTile);
    splits = ceil_div(values.tokens, kTokensPerSplit);
    padded_tokens = ceil_div<int64_t>(values.tokens, kTile) * kTile;
    scores = values.heads * rows * padded_tokens;
    outputs = values.heads * rows * splits * values.dim;
  }

  int64_t all_rows;
  int64_t rows;
  int64_t splits;
  int64_t padded_tokens;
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
            .ever_quantized = {problem.keep.key.quantized(values.tokens),
                               problem.keep.value.quantized(values.tokens)},
            .probabilities = problem.probabilities,
            .first_row = 0,
            .rows = 0,
            .splits = sizes.splits,
            .padded_tokens = sizes.padded_tokens,
            .exact = scratch,
            .change = scratch + sizes.scores,
            .outputs = scratch + 2 * sizes.scores,
            .errors = scratch + 2 * sizes.scores + sizes.outputs,
            .results = results};
  cudaError_t status = cudaSuccess;
  const auto run = [&](auto kernel, Grid grid, unsigned threads) {
    if (status == cudaSuccess) status = launch(kernel, grid, threads, stream, band);
  };
  const auto tiles = [](int64_t count) { return ceil_div<int64_t>(count, kTile); };
  for (; band.first_row < sizes.all_rows; band.first_row += sizes.rows) {
    band.rows = std::min(sizes.rows, sizes.all_rows - band.first_row);
    run(problem.rounded_queries.data == nullptr ? score_kernel<false> : score_kernel<true>,
        {tiles(band.rows) * tiles(values.tokens), 1, values.heads, sizeof(ScoreMemory)},
        kPanelThreads);
    // Long rows take a whole processor each, so that few enough are open to stay in L2.
    run(weigh_kernel, {band.rows, values.heads},
        values.tokens >= kLongRow && !getenv("KW") ? kMostThreads : kThreads);
    run(mix_kernel,
        {tiles(band.rows) * tiles(values.dim) * sizes.splits, 1, values.heads, sizeof(MixMemory)},
        kPanelThreads);
    run(finish_kernel, {band.rows, values.heads}, kThreads);
  }
  return status;
}

}  // namespace kvlens::gpu
