// The kernel that streams the cache, for each pair of layouts and head size; see job.cuh.

#include <vector>

#include "gpu/kernels/attend/exact_reader.cuh"
#include "gpu/kernels/attend/plane_reader.cuh"
#include "gpu/kernels/attend/rings.cuh"
#include "gpu/kernels/attend/tile_attention.cuh"
#include "gpu/kernels/attend/trellis_reader.cuh"

namespace kvlens::gpu {
namespace {

/// Streams the packed pool. A block's shared memory is the tables, and then each warp's ring of
/// tiles.
template <typename KeyLayout, typename ValueLayout, int Dim, int Tiles>
struct PackedStream {
  using Tiled = TileAttention<KeyLayout, ValueLayout, Dim, Tiles>;
  using Keys = typename Tiled::Keys;
  using Values = typename Tiled::Values;

  static constexpr int kSegments = 1;
  static constexpr bool kIsTrellis = is_trellis(KeyLayout::Levels::kCode);
  /// As many as the registers allow.
  static constexpr int kMaxWarps = Dim * Tiles > 128 ? 8 : kIsTrellis&& Dim* Tiles == 128 ? 12 : 16;
  /// A trellis's is short, and leaves the L1 cache to its `FoldTables`.
  static constexpr int kRingTiles = [] {
    if constexpr (kIsTrellis) {
      return Tiled::kHalves == 2 ? 2 : 3;
    } else {
      return Keys::kLargestTileBytes + Values::kLargestTileBytes <= 2560 ? 4 : 3;
    }
  }();
  using Ring = std::conditional_t<kIsTrellis, BulkRing<kRingTiles>, LaneRing<kRingTiles>>;

  __device__ static uint8_t* value_table(const AttendJob& job) {
    return dynamic_shared() + Keys::table_bytes(job.sides.key);
  }

  /// Attends over `count` tiles of the sequence.
  __device__ __forceinline__ static void run(Tiled& tiled, int first, int count) {
    const AttendJob& job = tiled.job;
    const int key_bytes = Keys::tile_bytes(job.sides.key);
    const int tile_bytes = key_bytes + Values::tile_bytes(job.sides.value);
    const uint32_t barriers =
        __shfl_sync(kFullMask,
                    shared_address(value_table(job)) + Values::table_bytes(job.sides.value) +
                        warp_index() * (kBarrierBytes + kRingTiles * tile_bytes),
                    0);
    const auto tile_at = [&](int stage) {
      return shared_pointer(barriers + kBarrierBytes + stage * tile_bytes);
    };
    __syncwarp(kFullMask);
    Ring ring(barriers);
    int bytes = 0;
    if constexpr (kIsTrellis)
      bytes = tiled.readers.keys.copied_bytes() + tiled.readers.values.copied_bytes();

    constexpr int kHalves = Tiled::kHalves;
    int places = 0;  // of the next 32 halves in the pool, one in each lane
    const auto fetch = [&](int ahead, int stage) {
      if (ahead * kHalves % kWarp == 0) {
        // Pages outside the span may be gone.
        const int token = ((first + ahead) * kHalves + lane_index()) * kPageUnit;
        const int own = min(max(token, tiled.span.begin), tiled.span.end - 1) & -kPageUnit;
        const int page = own / job.table.page_tokens;
        const int* entry =
            job.table.pages + tiled.span.sequence * job.table.pages_per_sequence + page;
        places = (*entry - page) * job.table.page_tokens + own;
        prefetch_to_l1(entry + min(kWarp, job.table.pages_per_sequence - 1 - page));
      }
      int slots[kHalves];
      unrolled<kHalves>(
          [&](int i) { slots[i] = __shfl_sync(kFullMask, places, ahead * kHalves + i); });
      ring.fill(stage, ahead < count, bytes, [&](const Ring& into) {
        tiled.readers.keys.fetch(into, slots, tile_at(stage));
        tiled.readers.values.fetch(into, slots, tile_at(stage) + key_bytes);
      });
    };
    unrolled<kRingTiles - 1>([&](int i) { fetch(i, i); });

    int spare = kRingTiles - 1;
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      const int position = (first + i) * Tiled::kTokens;
      const int stage = spare < kRingTiles - 1 ? spare + 1 : 0;
      tiled.approach(position);
      ring.await(stage);
      __syncwarp(kFullMask);
      fetch(i + kRingTiles - 1, spare);
      tiled.add({tile_at(stage), tile_at(stage) + key_bytes}, position);
      spare = stage;
    }
    ring.close();
  }
};

template <DType Type, int Dim, int Tiles>
struct ExactStream {
  using Tiled = TileAttention<ExactLayout<Type>, ExactLayout<Type>, Dim, Tiles>;

  static constexpr int kSegments = 2;

  __device__ __forceinline__ static void run(Tiled& tiled, int first, int count) {
    const AttendJob& job = tiled.job;
#pragma unroll 1
    for (int position = first * kPageUnit; count > 0; --count, position += kPageUnit) {
      const int slot = job.table.slot(tiled.span.sequence, position);
      const BySide<uint8_t*> tile{job.sides.key.pool.vector(tiled.columns.kv_head, slot),
                                  job.sides.value.pool.vector(tiled.columns.kv_head, slot)};
      const int begin = tiled.span.begin - position;
      const int end = tiled.span.end - position;
      tiled.readers.keys.open(tile.key, begin, end);
      tiled.readers.values.open(tile.value, begin, end);
      if constexpr (Tiled::kIsLatent) tiled.readers.latent.open(tile.key, begin, end);
      tiled.add(tile, position);
    }
  }
};

/// The span that holds a tile, looking on from one that lies no later.
__device__ int span_of(const AttendJob& job, int tile, int span) {
  for (int passed = kWarp; passed == kWarp; span += passed) {
    const bool is_past = job.first_tiles[min(span + 1 + lane_index(), job.span_count())] <= tile;
    passed = __popc(__ballot_sync(kFullMask, static_cast<int>(is_past)));
  }
  return span;
}

/// Which of a job's work is one warp's.
struct Post {
  int kv_head;
  int first_column;
  int worker;
};

template <typename Stream>
__device__ __forceinline__ void attend(const AttendJob& job, Shares shares, Post post,
                                       const typename Stream::Tiled::Readers& readers) {
  using Tiled = typename Stream::Tiled;
  const int end = min((post.worker + 1) * shares.per_worker, shares.tiles);
  int index = 0;
  for (int tile = post.worker * shares.per_worker; tile < end;) {
    index = span_of(job, tile, index);
    const Span span = job.spans[index];
    const int stop = min(job.first_tiles[index + 1], end);
    const Columns columns{job,
                          post.kv_head,
                          index / Stream::kSegments,
                          post.first_column,
                          min(span.queries * job.group - post.first_column, Tiled::kColumns),
                          Tiled::kColumns};
    Tiled tiled(readers, columns, span, index % Stream::kSegments);
    Stream::run(tiled, span.begin / Tiled::kTokens + tile - job.first_tiles[index], stop - tile);
    tiled.attention.save(columns, post.worker, index);
    tile = stop;
  }
}

template <typename KeyLayout, typename ValueLayout, int Dim, int Tiles>
__global__ void __launch_bounds__(
    PackedStream<KeyLayout, ValueLayout, Dim, Tiles>::kMaxWarps* kWarp, 1)
    stream_kernel(const __grid_constant__ AttendJobs jobs) {
  using Stream = PackedStream<KeyLayout, ValueLayout, Dim, Tiles>;
  const AttendJob& job = jobs.packed;
  // A block's warps have the same head, and so share its tables in the L1 cache.
  const int warp = static_cast<int>(blockIdx.x * (blockDim.x / kWarp)) + warp_index();
  const int team = warp / job.workers;
  Post post{team / job.column_tiles, team % job.column_tiles * Stream::Tiled::kColumns,
            warp % job.workers * job.worker_stride % job.workers};
  Stream::Keys::fill_table(job.sides.key, dynamic_shared());
  Stream::Values::fill_table(job.sides.value, Stream::value_table(job));
  __syncthreads();
  const bool has_work = post.kv_head < job.sides.key.pool.extent.heads;
  if (!has_work) post.kv_head = 0;
  Scorer<KeyLayout, Dim, Tiles>::prefetch(job.sides.key, post.kv_head);
  const typename Stream::Tiled::Readers readers(job, post.kv_head,
                                                {dynamic_shared(), Stream::value_table(job)});

  await_prior_grid();
  launch_dependents();
  if (!has_work) return;
  attend<Stream>(job, *job.shares, post, readers);
  if (jobs.exact.segments == 0) return;
  post.worker = job.workers - 1 - post.worker;
  with_half_type(jobs.exact.sides.key.pool.dtype, [&](auto type) {
    attend<ExactStream<decltype(type)::value, Dim, Tiles>>(jobs.exact, *jobs.exact.shares, post,
                                                           {jobs.exact, post.kv_head});
  });
}

template <typename KeyLayout, typename ValueLayout, int Dim, int Tiles = 1>
StreamKernel kernel_of() {
  using Stream = PackedStream<KeyLayout, ValueLayout, Dim, Tiles>;
  using Tiled = typename Stream::Tiled;
  return {stream_kernel<KeyLayout, ValueLayout, Dim, Tiles>,
          {{KeyLayout::matches, Stream::Keys::describe, Dim},
           {ValueLayout::matches, Stream::Values::describe, Tiled::kValueDim}},
          Tiled::kIsLatent,
          Tiled::kColumns,
          Tiled::kTokens,
          Stream::kMaxWarps,
          Stream::kRingTiles};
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
  add_kernels<TrellisLayout<Code::short_trellis, 2>>(kernels);
  add_served_kernels<TrellisLayout<Code::short_trellis>>(kernels);
  add_served_kernels<TrellisLayout<Code::trellis>>(kernels);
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
