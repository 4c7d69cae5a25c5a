#pragma once

// From a tile of keys to base-2 scores. Tokens are the rows of the tensor cores' products, so lane
// 4g + t gets the scores of two tokens, for columns 2t and 2t + 1 of each tile of columns. As an
// operand, it holds quarter t of the query of column g.

#include "gpu/kernels/attend/trellis_rows.cuh"
#include "gpu/kernels/quick_cos_sin.cuh"

namespace kvlens::gpu {

/// The columns that one warp works on. Spare ones repeat the last.
struct Columns {
  const AttendJob& job;
  int kv_head;
  int first_row;
  int first;
  int count;
  int period;       ///< after which they repeat, for the second half of a tile
  int shared_byte;  ///< where the scorer's own memory starts

  __device__ int at(int i) const { return first + min(i % period, count - 1); }
  __device__ int row(int i) const { return first_row + job.by_group.quotient(at(i)); }
  __device__ int64_t query_index(int i) const {
    return job.query_index(row(i), kv_head * job.group + job.by_group.remainder(at(i)));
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
  static constexpr int kSharedBytes = 0;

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

  __device__ static void prefetch(const SideJob& /*side*/, int /*kv_head*/, int /*worker*/,
                                  int /*workers*/) {}
  __device__ static void approach(int /*position*/) {}

  __device__ __forceinline__ void score(const Reader& reader, const uint8_t* tile,
                                        float (&scores)[Tiles][4]) const {
    constexpr bool kMayCorrect = Layout::kRule == ScaleRule::norm;
    const DType type = operand_type<Layout>(side_);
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
          mma_16x8x16(type, products[n], keys, query[0], query[1]);
        });
        if constexpr (kMayCorrect) {
          mma_16x8x16(type, squares[0], keys, keys[0], keys[2]);
          mma_16x8x16(type, squares[1], keys, keys[1], keys[3]);
        }
      });
    });
    unrolled<2>([&](int which) {
      float step = reader.scale(tile, which).step;
      if constexpr (kMayCorrect) {
        const int g = quad_index();
        const float held = g % 2 == 0 ? squares[which][2 * which] : squares[which][2 * which + 1];
        const float correction = quick_rsqrt(__shfl_sync(kFullMask, held, 4 * g + g / 2));
        step *= side_.format.parts[0].norm_correction ? correction : 1;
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

  const SideJob& side_;
  uint32_t query_[Tiles][kWords];
  float scales_[Tiles][2];
};

/// Folds the queries anew for each block of tokens; see `FoldedTrellis`.
template <Code Kind, int Halves, int Dim, int Tiles>
class Scorer<TrellisLayout<Kind, Halves>, Dim, Tiles> {
 public:
  using Reader = PageReader<TrellisLayout<Kind, Halves>, Dim, 4>;

  /// A matrix that L1 cannot hold is read half as often: the second half's columns fold the queries
  /// for the next block, and those wait in so much of the warp's shared memory.
  static constexpr int kSharedBytes = Halves == 2 && Dim > 128 ? 2 * 4 * Dim : 0;

  __device__ __forceinline__ Scorer(const SideJob& side, const Columns& columns)
      : side_(side), head_(side.table_head(columns.kv_head)), shared_byte_(columns.shared_byte) {
    const float2 table_scales = side.folded.scales[head_];
    mean_scale_ = table_scales.y / table_scales.x;
    unrolled<Tiles>([&](int n) {
      queries_[n] =
          pinned(static_cast<uint32_t>(columns.query_index(Columns::held(n))) * (Dim / 4) +
                 index_in_quad());
      unrolled<2>([&](int h) {
        scales_[n][h] =
            side.query_scales[columns.query_index(Columns::scored(n, h))] * table_scales.x;
      });
    });
    if (side.folded.turns_levels) return;
    uint32_t unturned[Tiles][kPairs];
    turn_queries(0, unturned);
    fold_levels(unturned);
  }

  /// A head's workers share out the lines of its tables, and start them on their way to L2.
  __device__ static void prefetch(const SideJob& side, int kv_head, int worker, int workers) {
    const FoldTables& folded = side.folded;
    const int head = side.table_head(kv_head);
    const auto bring = [byte = kLineBytes * (worker + workers * lane_index())](const auto* table,
                                                                               int count) {
      if (byte < count * static_cast<int>(sizeof *table))
        prefetch_to_l2(reinterpret_cast<const uint8_t*>(table) + byte);
    };
    bring(folded.matrices + head * kSteps * kFragments, kSteps * kFragments);
    bring(folded.means + head * 2 * Dim, 2 * Dim);
    if (folded.has_rope && kv_head == 0) {
      bring(folded.frequencies, Dim / 2);
      bring(folded.turns, folded.block / kPageUnit * kFragments);
    }
  }

  __device__ __forceinline__ void approach(int position) {
    if (position >= block_end_) enter_block(position);
    float sums[kChains][Tiles][4] = {};
    unrolled<kSteps>([&](int i) { multiply(next_turns_, on_turns_, i, sums[i % kChains]); });
    unrolled<4 * Tiles>([&](int i) {
      of_mean_[i / 4][i % 4] = mean_at_start_[i / 4][i % 2];
      unrolled<kChains>([&](int j) { of_mean_[i / 4][i % 4] += sums[j][i / 4][i % 4]; });
    });
    next_turns_ += side_.folded.has_rope ? Halves * kFragments : 0;
  }

  __device__ __forceinline__ void score(const Reader& reader, const uint8_t* tile,
                                        float (&scores)[Tiles][4]) const {
    float products[Tiles][4] = {};
    float sums[Tiles][4] = {};
    reader.read_keys(
        tile,
        [&](int i, const uint32_t(&keys)[4]) {
          if (i == 0) unrolled<4 * Tiles>([&](int j) { sums[j / 4][j % 4] = 0; });
          multiply(keys, on_levels_, i, sums);
        },
        [&](int half) {
          if (half == own_half<Halves>())
            unrolled<4 * Tiles>([&](int i) { products[i / 4][i % 4] = sums[i / 4][i % 4]; });
        });
    unrolled<2>([&](int which) {
      const TokenScale scale = reader.scale(tile, which);
      const float centred = scale.offset == 0 ? 0 : mean_scale_;
      unrolled<2 * Tiles>([&](int i) {
        const int n = i / 2;
        const int at = 2 * which + i % 2;
        scores[n][at] =
            scales_[n][i % 2] * (products[n][at] * scale.step + of_mean_[n][at] * centred);
      });
    });
  }

 private:
  static constexpr int kSteps = Dim / 16;
  static constexpr int kPairs = Dim / 8;
  /// In the L1 cache. A larger one would only push the turns out.
  static constexpr bool kKeepsMatrix = Dim <= 128;
  /// Sums that are kept going at once, as each product waits for the last of its sum.
  static constexpr int kChains = 4 / Tiles;
  static constexpr int kFragments = kSteps * kWarp;  // in 16 rows of a matrix

  /// Adds the products of 16 rows with the queries, over the channels of step `i`.
  __device__ __forceinline__ static void multiply(const uint32_t (&rows)[4],
                                                  const uint32_t (&queries)[Tiles][kPairs], int i,
                                                  float (&sums)[Tiles][4]) {
    unrolled<Tiles>([&](int n) {
      mma_16x8x16<DType::float16>(sums[n], rows, queries[n][2 * i], queries[n][2 * i + 1]);
    });
  }
  /// `table` is this lane's first fragment of those rows.
  template <bool IsKept = true>
  __device__ __forceinline__ static void multiply(const uint4* table,
                                                  const uint32_t (&queries)[Tiles][kPairs], int i,
                                                  float (&sums)[Tiles][4]) {
    const uint4 rows = IsKept ? __ldg(table + i * kWarp) : __ldcg(table + i * kWarp);
    multiply({rows.x, rows.y, rows.z, rows.w}, queries, i, sums);
  }

  __device__ __forceinline__ void enter_block(int position) {
    const FoldTables& folded = side_.folded;
    const int start = position - position % folded.block;
    block_end_ = folded.has_rope ? start + folded.block : INT32_MAX;
    next_turns_ = folded.turns + (position - start) / kPageUnit * kFragments + lane_index();
    uint32_t turned[Tiles][kPairs];
    turn_queries(start, turned);
    if (!folded.turns_levels) return;
    if constexpr (kSharedBytes > 0) {
      fold_two_blocks(start, turned);
    } else {
      fold_levels(turned);
    }
  }

  __device__ __forceinline__ void fold_two_blocks(int start, uint32_t (&turned)[Tiles][kPairs]) {
    constexpr int kLanes = kWarp / 2;  // which hold the columns of one half
    const bool is_second = lane_index() >= kLanes;
    auto* waiting =
        reinterpret_cast<uint4*>(dynamic_shared() + shared_byte_) + lane_index() % kLanes;
    uint32_t* words = on_levels_[0];
    if (start == waiting_start_)
      return unrolled<kPairs / 4>(
          [&](int i) { load_words<4>(waiting + kLanes * i, words + 4 * i); });

    waiting_start_ = start + side_.folded.block;
    each_turned_pair(waiting_start_, [&](int n, int i, QueryPair own) {
      if (is_second) turned[n][i] = pack_half2<DType::float16>(own.x, own.y);
    });
    fold_levels(turned);
    __syncwarp(kFullMask);
    unrolled<kPairs / 4>([&](int i) {
      if (is_second)
        waiting[kLanes * i] = {words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]};
    });
    __syncwarp(kFullMask);
    unrolled<kPairs>(
        [&](int i) { words[i] = __shfl_sync(kFullMask, words[i], lane_index() % kLanes); });
  }

  __device__ __forceinline__ static QueryPair pair_of(float4 two, int i) {
    return i % 2 == 0 ? QueryPair{two.x, two.y} : QueryPair{two.z, two.w};
  }

  /// Calls `visit(n, i, pair)` for this lane's pairs of each tile's query, turned back by `start`.
  template <typename Visit>
  __device__ __forceinline__ void each_turned_pair(int start, Visit visit) const {
    const int first = 2 * index_in_quad();  // of this lane's two pairs in every eight
    // The eight quads need the same angles, and share them out.
    CosSin angles[kPairs / 8];
    unrolled<kPairs / 8>([&](int i) {
      const float frequency = __ldg(side_.folded.frequencies + first + 32 * i +
                                    quad_index() / 2 * 8 + quad_index() % 2);
      angles[i] = quick_cos_sin(__fmul_rn(static_cast<float>(start), frequency));
    });
    unrolled<kPairs>([&](int i) {
      const int holder = i % 8 * 4 + index_in_quad();
      const CosSin by{__shfl_sync(kFullMask, angles[i / 8].cos, holder),
                      __shfl_sync(kFullMask, angles[i / 8].sin, holder)};
      unrolled<Tiles>([&](int n) {
        const auto* query = reinterpret_cast<const float4*>(side_.prepared_queries) + queries_[n];
        visit(n, i, pair_of(query[i / 2 * 4], i).turned_back(by));
      });
    });
  }

  /// Also folds the mean into them.
  __device__ __forceinline__ void turn_queries(int start, uint32_t (&turned)[Tiles][kPairs]) {
    // The second half's columns get a mean that is 16 tokens ahead, and so share the first's turns.
    const int half = Halves == 1 ? 0 : quad_index() / 4;
    const auto* means =
        reinterpret_cast<const float4*>(side_.folded.means + (2 * head_ + half) * Dim) +
        index_in_quad();
    float at_start[Tiles] = {};
    each_turned_pair(start, [&](int n, int i, QueryPair own) {
      const QueryPair mean = pair_of(__ldg(means + i / 2 * 4), i);
      const QueryPair term = own.on_mean(mean.x, mean.y);
      turned[n][i] = pack_half2<DType::float16>(own.x, own.y);
      on_turns_[n][i] = pack_half2<DType::float16>(term.x, term.y);
      at_start[n] += term.x;
    });
    unrolled<Tiles>([&](int n) {
      const float sum = reduce_lanes(at_start[n], 4, Plus());
      unrolled<2>([&](int h) {
        mean_at_start_[n][h] = __shfl_sync(kFullMask, sum, 4 * Columns::scored(0, h));
      });
    });
  }

  __device__ __forceinline__ void fold_levels(const uint32_t (&queries)[Tiles][kPairs]) {
    const uint4* matrix = side_.folded.matrices + head_ * kSteps * kFragments + lane_index();
    unrolled<kSteps / kChains>([&](int i) {
      float sums[kChains][Tiles][4] = {};
      unrolled<kChains * kSteps>([&](int j) {
        multiply<kKeepsMatrix>(matrix + (kChains * i + j % kChains) * kFragments, queries,
                               j / kChains, sums[j % kChains]);
      });
      unrolled<2 * kChains * Tiles>([&](int j) {
        const int word = j / Tiles;
        const float* two = &sums[word / 2][j % Tiles][word % 2 * 2];
        on_levels_[j % Tiles][2 * kChains * i + word] =
            transposed(pack_half2<DType::float16>(two[0], two[1]));
      });
    });
  }

  const SideJob& side_;
  int head_;  // in the tables
  int shared_byte_;
  uint32_t queries_[Tiles];  // this lane's place among the prepared ones
  int block_end_ = 0;
  int waiting_start_ = -1;  // of the block whose queries wait
  const uint4* next_turns_ = nullptr;
  uint32_t on_levels_[Tiles][kPairs] = {};
  uint32_t on_turns_[Tiles][kPairs] = {};
  float mean_at_start_[Tiles][2] = {};
  float of_mean_[Tiles][4] = {};  // for the next tile
  float scales_[Tiles][2] = {};
  float mean_scale_ = 0;
};

}  // namespace kvlens::gpu
