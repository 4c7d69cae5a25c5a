#pragma once

// From a tile of keys to base-2 scores. Tokens are the rows of the tensor cores' products, so lane
// 4g + t gets the scores of two tokens, for columns 2t and 2t + 1 of each tile of columns. As an
// operand, it holds quarter t of the query of column g.

#include "gpu/kernels/attend/trellis_reader.cuh"

namespace kvlens::gpu {

/// The columns that one warp works on. Spare ones repeat the last.
struct Columns {
  const AttendJob& job;
  int kv_head;
  int first_row;
  int first;
  int count;

  __device__ int row(int i) const { return first_row + (first + min(i, count - 1)) / job.group; }
  __device__ int64_t query_index(int i) const {
    return job.query_index(row(i), kv_head * job.group + (first + min(i, count - 1)) % job.group);
  }
  /// Of the two in a tile whose scores this lane has.
  __device__ static int scored(int tile, int h) {
    return tile * kColumnsPerTile + 2 * index_in_quad() + h;
  }
  __device__ static int held(int tile) { return tile * kColumnsPerTile + quad_index(); }
};

template <typename Layout, int Dim, int Tiles>
class Scorer {
 public:
  using Reader = PageReader<Layout, Dim, 4>;

  __device__ __forceinline__ Scorer(const SideJob& side, const Columns& columns) : side_(side) {
    unrolled<Tiles>([&](int n) {
      load_words<kWords>(side.prepared_queries + columns.query_index(Columns::held(n)) * Dim +
                             index_in_quad() * kWords,
                         query_[n]);
      unrolled<2>([&](int h) {
        scales_[n][h] = side.query_scales[columns.query_index(Columns::scored(n, h))];
      });
    });
  }

  __device__ __forceinline__ void score(const Reader& reader, const uint8_t* tile, int /*position*/,
                                        float (&scores)[Tiles][4]) const {
    constexpr bool kMayCorrect = Layout::kRule == ScaleRule::norm;
    float products[Tiles][4] = {};
    float squares[2][4] = {};  // each key with all keys, of which only the diagonal is wanted
    unrolled<kSpan / kPiece>([&](int piece) {
      uint32_t pairs[2][kPiece / 2];
      unrolled<2>([&](int which) {
        reader.template read<kPiece>(tile, own_token(which),
                                     index_in_quad() * kSpan + piece * kPiece, pairs[which]);
      });
      unrolled<kPiece / 4>([&](int i) {
        const uint32_t keys[] = {pairs[0][2 * i], pairs[1][2 * i], pairs[0][2 * i + 1],
                                 pairs[1][2 * i + 1]};
        unrolled<Tiles>([&](int n) {
          const uint32_t* query = &query_[n][piece * kPiece / 2 + 2 * i];
          mma_16x8x16<kType>(products[n], keys, query[0], query[1]);
        });
        if constexpr (kMayCorrect) {
          mma_16x8x16<kType>(squares[0], keys, keys[0], keys[2]);
          mma_16x8x16<kType>(squares[1], keys, keys[1], keys[3]);
        }
      });
    });
    unrolled<2>([&](int which) {
      float step = reader.scale(tile, own_token(which)).step;
      if constexpr (kMayCorrect) {
        const int g = quad_index();
        const float held = g % 2 == 0 ? squares[which][2 * which] : squares[which][2 * which + 1];
        const float correction = quick_rsqrt(__shfl_sync(kFullMask, held, 4 * g + g / 2));
        step *= side_.codec.format.parts[0].norm_correction ? correction : 1;
      }
      unrolled<2 * Tiles>([&](int i) {
        scores[i / 2][2 * which + i % 2] =
            products[i / 2][2 * which + i % 2] * step * scales_[i / 2][i % 2];
      });
    });
  }

 private:
  static constexpr int kSpan = Dim / 4;
  static constexpr int kPiece = kSpan < kGgmlBlock ? kSpan : kGgmlBlock;
  static constexpr int kWords = kSpan / 2;
  static constexpr DType kType = Layout::Levels::kType;

  const SideJob& side_;
  uint32_t query_[Tiles][kWords];
  float scales_[Tiles][2];
};

/// Folds the queries anew for each block of tokens; see `FoldedTrellis`.
template <int Dim, int Tiles>
class Scorer<TrellisLayout, Dim, Tiles> {
 public:
  using Reader = PageReader<TrellisLayout, Dim, 4>;

  __device__ __forceinline__ Scorer(const SideJob& side, const Columns& columns)
      : side_(side), columns_(columns) {}

  __device__ __forceinline__ void score(const Reader& reader, const uint8_t* tile, int position,
                                        float (&scores)[Tiles][4]) {
    const FoldTables& folded = side_.folded;
    if (position >= block_end_) enter_block(position);
    float of_mean[Tiles][4] = {};
    if (folded.has_rope) {
      const int offset = position - (block_end_ - folded.block);
      multiply(folded.turns + offset / kPageUnit * kFragments, on_turns_, of_mean);
    }
    uint32_t levels[2][Dim / 4];
    unrolled<2>([&](int which) { reader.read(tile, 8 * which, levels[which]); });
    float products[Tiles][4] = {};
    unrolled<kSteps>([&](int i) {
      uint32_t keys[4];
      unrolled<4>([&](int j) {
        const uint32_t* two = &levels[j % 2][4 * i + j / 2 * 2];
        keys[j] = two[0] + two[1] * 0x10000U;
      });
      unrolled<Tiles>([&](int n) {
        mma_16x8x16<DType::float16>(products[n], keys, on_levels_[n][2 * i],
                                    on_levels_[n][2 * i + 1]);
      });
    });
    unrolled<2>([&](int which) {
      const TokenScale scale = reader.scale(tile, own_token(which));
      unrolled<2 * Tiles>([&](int i) {
        const int n = i / 2;
        const int at = 2 * which + i % 2;
        scores[n][at] = scales_[n][i % 2] * (products[n][at] * (scale.step * table_scales_.x) +
                                             (of_mean[n][at] + mean_at_start_[n][i % 2]) *
                                                 (scale.offset * table_scales_.y));
      });
    });
  }

 private:
  static constexpr int kSteps = Dim / 16;
  static constexpr int kPairs = Dim / 8;
  static constexpr int kFragments = kSteps * kWarp;  // in 16 rows of a matrix

  __device__ __forceinline__ static void multiply(const uint4* rows,
                                                  const uint32_t (&queries)[Tiles][kPairs],
                                                  float (&sums)[Tiles][4]) {
    unrolled<kSteps>([&](int i) {
      const uint4 a = __ldg(rows + i * kWarp + lane_index());
      unrolled<Tiles>([&](int n) {
        mma_16x8x16<DType::float16>(sums[n], {a.x, a.y, a.z, a.w}, queries[n][2 * i],
                                    queries[n][2 * i + 1]);
      });
    });
  }

  __device__ __forceinline__ void enter_block(int position) {
    const FoldTables& folded = side_.folded;
    const bool folds_levels = block_end_ == 0 || folded.turns_levels;
    const int start = position - position % folded.block;
    block_end_ = folded.has_rope ? start + folded.block : INT32_MAX;
    const int head = side_.table_head(columns_.kv_head);
    table_scales_ = folded.scales[head];

    const int first = index_in_quad() * kPairs;
    const float2* queries[Tiles];
    unrolled<Tiles>([&](int n) {
      queries[n] = reinterpret_cast<const float2*>(side_.prepared_queries +
                                                   columns_.query_index(Columns::held(n)) * Dim);
    });
    uint32_t ordered[Tiles][kPairs];
    float at_start[Tiles] = {};
    unrolled<kPairs>([&](int i) {
      const CosSin by = quick_cos_sin(
          __fmul_rn(static_cast<float>(start), __ldg(folded.frequencies + first + i)));
      const float2 mean =
          __ldg(reinterpret_cast<const float2*>(folded.means + head * Dim) + first + i);
      unrolled<Tiles>([&](int n) {
        const QueryPair own{queries[n][first + i].x, queries[n][first + i].y};
        const QueryPair turned = own.turned_back(by);
        const QueryPair term = turned.on_mean(mean.x, mean.y);
        const QueryPair on_levels = folded.turns_levels ? turned : own;
        ordered[n][i] = pack_half2<DType::float16>(on_levels.x, on_levels.y);
        on_turns_[n][i] = pack_half2<DType::float16>(term.x, term.y);
        at_start[n] += term.x;
      });
    });
    unrolled<Tiles>([&](int n) {
      const float sum = reduce_lanes(at_start[n], 4, Plus());
      unrolled<2>([&](int h) {
        mean_at_start_[n][h] = __shfl_sync(kFullMask, sum, 4 * Columns::scored(0, h));
        scales_[n][h] = side_.query_scales[columns_.query_index(Columns::scored(n, h))];
      });
    });
    if (!folds_levels) return;
    unrolled<kSteps>([&](int i) {
      float sums[Tiles][4] = {};
      multiply(folded.matrices + (head * kSteps + i) * kFragments, ordered, sums);
      unrolled<2 * Tiles>([&](int j) {
        const float* two = &sums[j / 2][j % 2 * 2];
        on_levels_[j / 2][2 * i + j % 2] = transposed(pack_half2<DType::float16>(two[0], two[1]));
      });
    });
  }

  /// The hardware is accurate only within one period, so whole ones are subtracted, with 2π in two
  /// parts.
  __device__ __forceinline__ static CosSin quick_cos_sin(float angle) {
    const float periods = fmaf(angle, 0.159154943F, 0x1.8p23F) - 0x1.8p23F;
    const float rest = fmaf(periods, 1.74845553e-7F, fmaf(periods, -6.28318548F, angle));
    return {__cosf(rest), __sinf(rest)};
  }

  const SideJob& side_;
  const Columns& columns_;
  int block_end_ = 0;
  uint32_t on_levels_[Tiles][kPairs] = {};
  uint32_t on_turns_[Tiles][kPairs] = {};
  float mean_at_start_[Tiles][2] = {};
  float scales_[Tiles][2] = {};
  float2 table_scales_{};
};

}  // namespace kvlens::gpu
