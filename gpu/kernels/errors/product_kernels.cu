// The two steps of attention error that are matrix products; see band.cuh.

#include "gpu/kernels/errors/band.cuh"

namespace kvlens::gpu {
namespace {

/// Most captures are aligned bfloat16 in whole tiles of channels, and have float32 decoded beside
/// them. Those need no checks and no low parts, which halves the work.
template <bool Usual>
constexpr int kExactParts = Usual ? 1 : 2;

/// A thread's part of one panel of exact numbers and one of what quantization adds to them.
template <typename AnyPanel, bool Usual, bool HasLossy = true>
struct Pairs {
  const TensorView& exact;
  const TensorView& lossy;
  FetchedRun runs[kRunsPerThread][2];

  /// `place(row)` gives the head and the token. Nothing reads what tokens past the end give.
  template <typename Place>
  __device__ __forceinline__ void fetch(int first_channel, Place place) {
    AnyPanel::each_run([&](int round, int row, int column) {
      const auto [head, wanted] = place(row);
      const int64_t token = min(wanted, exact.extent.tokens - 1);
      const int channel = first_channel + column;
      FetchedRun* both = runs[round];
      if constexpr (Usual) {
        both[0].fetch_whole<DType::bfloat16>(exact, head, token, channel);
        if (HasLossy) both[1].fetch_whole<DType::float32>(lossy, head, token, channel);
      } else {
        both[0].fetch(exact, head, token, channel);
        if (HasLossy) both[1].fetch(lossy, head, token, channel);
      }
    });
  }

  template <typename HasChanged>
  __device__ __forceinline__ void store(AnyPanel& numbers, AnyPanel& changes,
                                        HasChanged has_changed) const {
    AnyPanel::each_run([&](int round, int row, int column) {
      Run x;
      runs[round][0].read(Usual ? DType::bfloat16 : exact.dtype, x);
      if constexpr (Usual) {
        numbers.set_high(row, column, runs[round][0].words);
      } else {
        numbers.set(row, column, x);
      }
      if (!HasLossy) return;
      Run change;
      runs[round][1].read(Usual ? DType::float32 : lossy.dtype, change);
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

template <bool Usual, bool RoundsQueries>
__global__ void __launch_bounds__(kPanelThreads, RoundsQueries ? 2 : 3)
    score_kernel(const __grid_constant__ Band band) {
  auto& at = *reinterpret_cast<ScoreMemory*>(dynamic_shared());
  const BlockPlace place(band);
  const int64_t first_token = place.index * kTile;
  if (!describe_rows(band, place.first_row, {first_token, first_token + kTile}, at.rows)) return;

  Pairs<TermsAcross, Usual> fetched_keys{band.keys, band.decoded_keys, {}};
  Pairs<TermsAcross, Usual, RoundsQueries> fetched_queries{band.queries, band.rounded_queries, {}};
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
      Fragments<kExactParts<Usual>> queries, keys;
      Fragments<2> key_changes;
      load_rows(at.queries, term, queries);
      load_columns(at.keys, term, keys);
      scores.add(queries, keys);
      load_columns(at.key_changes, term, key_changes);
      shifts.add(queries, key_changes);
      if constexpr (RoundsQueries) {
        Fragments<2> query_changes;
        load_rows(at.query_changes, term, query_changes);
        shifts.add(query_changes, key_changes);
        query_shifts.add(query_changes, keys);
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
    unrolled<2>([&](int half) {
      if (!band.adds_scores) return;
      score[half] += band.exact[index + half];
      shift[half] += band.change[index + half];
    });
    store_pair(band.exact + index, score[0], score[1]);
    store_pair(band.change + index, shift[0], shift[1]);
  });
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
      // Scores that a row does not see may never have been written, so those of the first stand in.
      const bool sees = bits_within(rows[row].visible, first_token + column) != 0;
      const int64_t index =
          band.score_index(blockIdx.z, first_row + (sees ? row : 0),
                           sees ? first_token + column : rows[0].visible.begin & -kRun);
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
template <bool Usual>
__global__ void __launch_bounds__(kPanelThreads, 3) mix_kernel(const __grid_constant__ Band band) {
  auto& at = *reinterpret_cast<MixMemory*>(dynamic_shared());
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
    Weights fetched_weights;
    Pairs<TermsDown, Usual> fetched_values{band.values, band.decoded_values, {}};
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
      Fragments<kExactParts<Usual>> values;
      Fragments<2> weights, value_changes;
      load_columns(at.values, term, values);
      load_rows(at.weights, term, weights);
      outputs.add(weights, values);
      load_rows(at.gains, term, weights);
      errors.add(weights, values);
      load_columns(at.value_changes, term, value_changes);
      load_rows(at.quantized_weights, term, weights);
      errors.add(weights, value_changes);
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

int64_t tiles(int64_t count) { return ceil_div<int64_t>(count, kTile); }

bool is_usual(const TensorView& tensor, DType dtype) {
  return tensor.dtype == dtype && tensor.extent.dim % kTile == 0 && is_aligned(tensor);
}

}  // namespace

cudaError_t launch_score(const Band& band, cudaStream_t stream) {
  const Extent keys = band.keys.extent;
  const bool usual = is_usual(band.queries, DType::bfloat16) &&
                     is_usual(band.keys, DType::bfloat16) &&
                     is_usual(band.decoded_keys, DType::float32);
  return launch(band.rounded_queries.data != nullptr ? score_kernel<false, true>
                : usual                              ? score_kernel<true, false>
                                                     : score_kernel<false, false>,
                {tiles(band.rows) * tiles(keys.tokens), 1, keys.heads, sizeof(ScoreMemory)},
                kPanelThreads, stream, band);
}

cudaError_t launch_mix(const Band& band, cudaStream_t stream) {
  const Extent values = band.values.extent;
  const bool usual =
      is_usual(band.values, DType::bfloat16) && is_usual(band.decoded_values, DType::float32);
  return launch(
      usual ? mix_kernel<true> : mix_kernel<false>,
      {tiles(band.rows) * tiles(values.dim) * band.splits, 1, values.heads, sizeof(MixMemory)},
      kPanelThreads, stream, band);
}

}  // namespace kvlens::gpu
