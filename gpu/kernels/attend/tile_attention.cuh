#pragma once

// One warp's attention over the tiles of one run, wherever those come from.

#include "gpu/kernels/attend/running_attention.cuh"

namespace kvlens::gpu {

struct Absent {
  template <typename... Arguments>
  __device__ explicit Absent(const Arguments&... /*unused*/) {}
};
template <bool IsWanted, typename Part>
using OnlyIf = std::conditional_t<IsWanted, Part, Absent>;

template <typename KeyLayout, typename ValueLayout, int Dim, int Tiles>
class TileAttention {
 public:
  static constexpr bool kIsLatent = Dim == kLatentDim;
  static constexpr int kValueDim = kIsLatent ? kRopeKeyDim : Dim;
  static constexpr int kHalves = KeyLayout::kHalves;
  static constexpr int kTokens = kHalves * kPageUnit;
  static constexpr int kColumns = Tiles * kColumnsPerTile / kHalves;
  using Keys = PageReader<KeyLayout, Dim, 4>;
  using Values = PageReader<ValueLayout, kValueDim, kIsLatent ? 4 : 8>;
  using Attention =
      RunningAttention<std::conditional_t<kIsLatent, KeyLayout, ValueLayout>, Dim, Tiles>;

  /// What reads one head's tiles. `tables` lie in shared memory.
  struct Readers {
    __device__ __forceinline__ Readers(const AttendJob& job, int kv_head,
                                       BySide<const uint8_t*> tables = {})
        : keys(job.sides.key, kv_head, tables.key),
          values(job.sides.value, kv_head, tables.value),
          latent(job.sides.key, kv_head, tables.key) {}

    Keys keys;
    Values values;
    OnlyIf<kIsLatent, typename Attention::Reader> latent;  ///< the keys again, as what is mixed
  };

  __device__ __forceinline__ TileAttention(const Readers& readers, const Columns& columns)
      : readers(readers),
        columns(columns),
        job(columns.job),
        attention(kIsLatent ? job.sides.key : job.sides.value),
        key_scorer_(job.sides.key, columns),
        value_scorer_(job.sides.value, columns) {}

  /// The tiles that are added next are of this segment.
  __device__ __forceinline__ void enter(Segment segment, const Span& its_span) {
    segment_ = segment;
    span = its_span;
  }

  /// Does what needs no data yet, for the tile that is added next.
  __device__ __forceinline__ void approach(int position) {
    key_scorer_.approach(position);
    if constexpr (kIsLatent) value_scorer_.approach(position);
  }

  __device__ __forceinline__ void add(BySide<uint8_t*> tile, int position) {
    float scores[Tiles][4];
    key_scorer_.score(readers.keys, tile.key, scores);
    if constexpr (kIsLatent) {
      float more[Tiles][4];
      value_scorer_.score(readers.values, tile.value, more);
      unrolled<4 * Tiles>([&](int i) { scores[i / 4][i % 4] += more[i / 4][i % 4]; });
      mix(readers.latent, tile.key, position, scores);
    } else {
      mix(readers.values, tile.value, position, scores);
    }
  }

  Readers readers;
  const Columns& columns;
  const AttendJob& job;
  Span span;
  Attention attention;

 private:
  __device__ __forceinline__ void mix(const typename Attention::Reader& reader, uint8_t* tile,
                                      int position, float (&scores)[Tiles][4]) {
    if (job.reading.spec.cap > 0) {
      const float cap = job.reading.spec.cap * kLog2OfE;
      const float per_cap = __fdividef(1, cap);
      unrolled<4 * Tiles>(
          [&](int i) { scores[i / 4][i % 4] = cap * tanhf(scores[i / 4][i % 4] * per_cap); });
    }
    if (position < span.common_begin || position + kTokens > span.common_end) {
      unrolled<2 * Tiles>([&](int i) {
        const int2 own = job.reads_of(columns.row(Columns::scored(i / 2, i % 2)), segment_);
        unrolled<2>([&](int which) {
          const int token = position + own_half<kHalves>() * kPageUnit + own_token(which);
          if (token < own.x || token >= own.y) scores[i / 2][2 * which + i % 2] = -INFINITY;
        });
      });
      __syncwarp(kFullMask);
      reader.clear_outside(span.begin - position, min(span.end - position, kTokens), tile);
      __syncwarp(kFullMask);
    }
    attention.add(reader, tile, scores);
  }

  Segment segment_ = Segment::packed;
  Scorer<KeyLayout, Dim, Tiles> key_scorer_;
  OnlyIf<kIsLatent, Scorer<ValueLayout, kValueDim, Tiles>> value_scorer_;
};

}  // namespace kvlens::gpu
