// The kernel that streams the cache, for each pair of layouts and head size; see job.cuh.

#include <vector>

#include "gpu/kernels/attend/running_attention.cuh"

namespace kvlens::gpu {
namespace {

/// The one size of MLA's latent and RoPE key.
constexpr int kLatentDim = 512;
constexpr int kRopeKeyDim = 64;

/// One warp's attention over one span. A block's shared memory is the tables, and then each warp's
/// ring of tiles.
template <typename KeyLayout, typename ValueLayout, int Dim, int Tiles>
class Stream {
 public:
  static constexpr bool kIsLatent = Dim == kLatentDim;
  static constexpr int kValueDim = kIsLatent ? kRopeKeyDim : Dim;
  using Keys = PageReader<KeyLayout, Dim, 4>;
  using Values = PageReader<ValueLayout, kValueDim, kIsLatent ? 4 : 8>;
  using Attention =
      RunningAttention<std::conditional_t<kIsLatent, KeyLayout, ValueLayout>, Dim, Tiles>;

  static constexpr int kColumns = Tiles * kColumnsPerTile;
  static constexpr int kMaxWarps = Dim * Tiles <= 128 ? 16 : 8;
  static constexpr int kRingTiles =
      Keys::kLargestTileBytes + Values::kLargestTileBytes <= 2560 ? 4 : 3;

  __device__ static uint8_t* value_table(const AttendJob& job) {
    return dynamic_shared() + Keys::table_bytes(job.sides.key);
  }

  __device__ __forceinline__ Stream(const Columns& columns, int span)
      : job_(columns.job),
        columns_(columns),
        segment_(span % job_.segments),
        span_(job_.spans[span]),
        keys_(job_.sides.key, columns.kv_head, dynamic_shared()),
        values_(job_.sides.value, columns.kv_head, value_table(job_)),
        latent_(job_.sides.key, columns.kv_head, dynamic_shared()),
        key_scorer_(job_.sides.key, columns),
        value_scorer_(job_.sides.value, columns) {}

  /// Attends over `count` of the span's tiles.
  __device__ __forceinline__ void run(int skipped, int count) {
    const int first = span_.begin / kPageUnit + skipped;
    const int key_bytes = Keys::tile_bytes(job_.sides.key);
    const int tile_bytes = key_bytes + Values::tile_bytes(job_.sides.value);
    uint8_t* ring = value_table(job_) + Values::table_bytes(job_.sides.value) + 16 +
                    warp_index() * kRingTiles * tile_bytes;

    int places = 0;  // of the next 32 tiles in the pool, one in each lane
    int slot = 0;
#pragma unroll 1
    for (int ahead = 0; ahead < count + kRingTiles - 1; ++ahead) {
      wait_for_copies<kRingTiles - 2>();
      __syncwarp(kFullMask);
      if (ahead < count) {
        if (ahead % kWarp == 0) {
          const int tile = first + min(ahead + lane_index(), count - 1);
          places = job_.table.slot(span_.sequence, tile * kPageUnit);
        }
        const int place = __shfl_sync(kFullMask, places, ahead);
        keys_.fetch(place, ring + slot * tile_bytes);
        values_.fetch(place, ring + slot * tile_bytes + key_bytes);
      }
      commit_copies();
      slot = slot + 1 < kRingTiles ? slot + 1 : 0;
      if (ahead < kRingTiles - 1) continue;
      uint8_t* tile = ring + slot * tile_bytes;
      add({tile, tile + key_bytes}, (first + ahead - (kRingTiles - 1)) * kPageUnit);
    }
  }

  Attention attention;

 private:
  struct Absent {
    template <typename... Arguments>
    __device__ explicit Absent(const Arguments&... /*unused*/) {}
  };
  template <typename Part>
  using OnlyForMla = std::conditional_t<kIsLatent, Part, Absent>;

  __device__ __forceinline__ void add(BySide<uint8_t*> tile, int position) {
    float scores[Tiles][4];
    key_scorer_.score(keys_, tile.key, position, scores);
    if constexpr (kIsLatent) {
      float more[Tiles][4];
      value_scorer_.score(values_, tile.value, position, more);
      unrolled<4 * Tiles>([&](int i) { scores[i / 4][i % 4] += more[i / 4][i % 4]; });
    }
    if (const float cap = job_.reading.spec.cap * kLog2OfE; cap > 0) {
      unrolled<4 * Tiles>(
          [&](int i) { scores[i / 4][i % 4] = cap * tanhf(scores[i / 4][i % 4] / cap); });
    }
    if constexpr (kIsLatent) {
      mix(latent_, tile.key, position, scores);
    } else {
      mix(values_, tile.value, position, scores);
    }
  }

  __device__ __forceinline__ void mix(const typename Attention::Reader& reader, uint8_t* tile,
                                      int position, float (&scores)[Tiles][4]) {
    if (position < span_.common_begin || position + kPageUnit > span_.common_end) {
      unrolled<2 * Tiles>([&](int i) {
        const int row = columns_.row(Columns::scored(i / 2, i % 2));
        const int2 reads = job_.reads[row * job_.segments + segment_];
        unrolled<2>([&](int which) {
          const int token = position + own_token(which);
          if (token < reads.x || token >= reads.y) scores[i / 2][2 * which + i % 2] = -INFINITY;
        });
      });
      __syncwarp(kFullMask);
      reader.clear_outside(span_.begin - position, min(span_.end - position, kPageUnit), tile);
      __syncwarp(kFullMask);
    }
    attention.add(reader, tile, scores);
  }

  const AttendJob& job_;
  const Columns& columns_;
  int segment_;
  Span span_;
  Keys keys_;
  Values values_;
  OnlyForMla<typename Attention::Reader> latent_;  // the keys again, as what is mixed
  Scorer<KeyLayout, Dim, Tiles> key_scorer_;
  OnlyForMla<Scorer<ValueLayout, kValueDim, Tiles>> value_scorer_;
};

/// The span that holds a tile, looking on from one that lies no later.
__device__ int span_of(const AttendJob& job, int tile, int span) {
  for (int passed = kWarp; passed == kWarp; span += passed) {
    const bool is_past = job.first_tiles[min(span + 1 + lane_index(), job.span_count())] <= tile;
    passed = __popc(__ballot_sync(kFullMask, static_cast<int>(is_past)));
  }
  return span;
}

template <typename Stream>
__global__ void __launch_bounds__(Stream::kMaxWarps* kWarp, 1)
    stream_kernel(const __grid_constant__ AttendJob job) {
  launch_dependents();
  Stream::Keys::fill_table(job.sides.key, dynamic_shared());
  Stream::Values::fill_table(job.sides.value, Stream::value_table(job));
  __syncthreads();

  // Counted across the blocks, so that a short cache still spreads over the whole GPU.
  const int warp = warp_index() * static_cast<int>(gridDim.x) + static_cast<int>(blockIdx.x);
  const int all_tiles = static_cast<int>(job.sides.key.pool.extent.heads) * job.column_tiles;
  const int worker = warp / all_tiles;
  const int kv_head = warp % all_tiles / job.column_tiles;
  const int first_column = warp % job.column_tiles * Stream::kColumns;

  await_prior_grid();
  const int share = job.tiles_per_worker();
  const int end = min((worker + 1) * share, job.first_tiles[job.span_count()]);
  int span = 0;
  for (int tile = worker * share; tile < end;) {
    span = span_of(job, tile, span);
    const int stop = min(job.first_tiles[span + 1], end);
    const Columns columns{
        job, kv_head, span / job.segments, first_column,
        min(job.spans[span].queries * job.group - first_column, Stream::kColumns)};
    Stream stream(columns, span);
    stream.run(tile - job.first_tiles[span], stop - tile);
    stream.attention.save(columns, worker, span);
    tile = stop;
  }
}

template <typename KeyLayout, typename ValueLayout, int Dim, int Tiles = 1>
StreamKernel kernel_of() {
  using Chosen = Stream<KeyLayout, ValueLayout, Dim, Tiles>;
  return {stream_kernel<Chosen>,
          {{KeyLayout::matches, Chosen::Keys::describe, Dim},
           {ValueLayout::matches, Chosen::Values::describe, Chosen::kValueDim}},
          Chosen::kIsLatent,
          Chosen::kColumns,
          Chosen::kMaxWarps,
          Chosen::kRingTiles};
}

template <typename KeyLayout, typename ValueLayout = KeyLayout>
void add_kernels(std::vector<StreamKernel>& kernels) {
  kernels.insert(kernels.end(),
                 {kernel_of<KeyLayout, ValueLayout, 64>(), kernel_of<KeyLayout, ValueLayout, 128>(),
                  kernel_of<KeyLayout, ValueLayout, 256>()});
}

/// Also for MLA, and with 16 columns at the head sizes where their sums fit in the registers.
template <typename Layout>
void add_served_kernels(std::vector<StreamKernel>& kernels) {
  add_kernels<Layout>(kernels);
  kernels.insert(kernels.end(),
                 {kernel_of<Layout, Layout, 64, 2>(), kernel_of<Layout, Layout, 128, 2>(),
                  kernel_of<Layout, Layout, kLatentDim>()});
}

using Bf16 = Layout<Unquantized<DType::bfloat16>, ScaleRule::none>;
using Fp16 = Layout<Unquantized<DType::float16>, ScaleRule::none>;
using Fp8 = Layout<E4m3, ScaleRule::none>;
template <int Bits>
using MinMax = Layout<SmallIntegers<Bits>, ScaleRule::min_max>;
template <int Bits>
using Lloyd = Layout<Centroids<Bits>, ScaleRule::norm>;

std::vector<StreamKernel> all_kernels() {
  std::vector<StreamKernel> kernels;
  add_served_kernels<Bf16>(kernels);
  add_served_kernels<Fp16>(kernels);
  add_served_kernels<Fp8>(kernels);
  add_served_kernels<TrellisLayout>(kernels);
  add_kernels<Layout<E4m3, ScaleRule::abs_max>>(kernels);
  add_kernels<Layout<SignedBytes, ScaleRule::none>>(kernels);
  add_kernels<Layout<SignedBytes, ScaleRule::abs_max>>(kernels);
  add_kernels<Fp8, MinMax<4>>(kernels);
  add_kernels<Lloyd<8>, MinMax<4>>(kernels);
  add_kernels<Lloyd<4>, MinMax<4>>(kernels);
  add_kernels<Lloyd<3>, MinMax<4>>(kernels);
  add_kernels<Lloyd<3>, MinMax<3>>(kernels);
  add_kernels<Layout<SignedBytes, ScaleRule::ggml_abs_max>>(kernels);
  add_kernels<Layout<SmallIntegers<4>, ScaleRule::ggml_signed_max>>(kernels);
  add_kernels<Layout<E2m1, ScaleRule::nvfp4>>(kernels);
  return kernels;
}

}  // namespace

std::span<const StreamKernel> stream_kernels() {
  static const std::vector<StreamKernel> kernels = all_kernels();
  return kernels;
}

}  // namespace kvlens::gpu
