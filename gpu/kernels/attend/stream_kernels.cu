// The kernel that streams the cache, for each pair of layouts and head size; see job.cuh.

#include <vector>

#include "gpu/kernels/attend/exact_reader.cuh"
#include "gpu/kernels/attend/plane_reader.cuh"
#include "gpu/kernels/attend/rings.cuh"
#include "gpu/kernels/attend/slot_feed.cuh"
#include "gpu/kernels/attend/tile_attention.cuh"
#include "gpu/kernels/attend/trellis_reader.cuh"

namespace kvlens::gpu {
namespace {

/// A worker's part of a run's tiles.
struct Piece {
  const RunWork& run;
  int begin, end;
  int worker;
};

/// Streams the packed pool. A block's shared memory is the tables, and then each warp's own: that
/// of its scorer, and its ring of tiles.
template <typename KeyLayout, typename ValueLayout, int Dim, int Tiles>
struct PackedStream {
  using Tiled = TileAttention<KeyLayout, ValueLayout, Dim, Tiles>;
  using Keys = typename Tiled::Keys;
  using Values = typename Tiled::Values;

  static constexpr int kTileTokens = Tiled::kTokens;
  static constexpr bool kIsTrellis = is_trellis(KeyLayout::Levels::kCode);
  /// As many as the registers allow.
  static constexpr int kMaxWarps = Dim * Tiles > 128 ? 8 : kIsTrellis&& Dim* Tiles == 128 ? 12 : 16;
  /// A trellis's is short, and leaves the L1 cache to its `FoldTables`. More tiles on their way
  /// than memory needs only make all other loads wait.
  static constexpr int kRingTiles = [] {
    if constexpr (kIsTrellis) {
      return Tiled::kHalves == 2 ? 2 : 3;
    } else {
      return Keys::kLargestTileBytes + Values::kLargestTileBytes <= 2688 ? 4
             : kMaxWarps > 8                                             ? 2
                                                                         : 3;
    }
  }();
  /// In tiles. A trellis folds its queries.
  static constexpr int kStartCost = kIsTrellis ? 3 : 1;
  static constexpr int kScorerBytes = Scorer<KeyLayout, Dim, Tiles>::kSharedBytes;
  using Ring = std::conditional_t<kIsTrellis, BulkRing<kRingTiles>, LaneRing<kRingTiles>>;

  __device__ static uint8_t* value_table(const AttendJob& job) {
    return dynamic_shared() + Keys::table_bytes(job.sides.key);
  }

  __device__ static int shared_byte(const AttendJob& job) {
    const int tile_bytes = Keys::tile_bytes(job.sides.key) + Values::tile_bytes(job.sides.value);
    return Keys::table_bytes(job.sides.key) + Values::table_bytes(job.sides.value) +
           warp_index() * (kScorerBytes + kBarrierBytes + kRingTiles * tile_bytes);
  }

  __device__ __forceinline__ static void run(const typename Tiled::Readers& readers,
                                             const Columns& columns, const Piece& piece) {
    const AttendJob& job = columns.job;
    const Span span = piece.run.spans.packed;
    const int first = span.begin / kTileTokens + piece.begin;
    const int count = piece.end - piece.begin;
    SlotFeed feed(job, piece.run.sequence, span, first * kTileTokens);
    Tiled tiled(readers, columns);
    tiled.enter(Segment::packed, span);

    const int key_bytes = Keys::tile_bytes(job.sides.key);
    const int tile_bytes = key_bytes + Values::tile_bytes(job.sides.value);
    const uint32_t barriers = __shfl_sync(
        kFullMask, shared_address(dynamic_shared()) + columns.shared_byte + kScorerBytes, 0);
    const auto tile_at = [&](int stage) {
      return shared_pointer(barriers + kBarrierBytes + stage * tile_bytes);
    };
    __syncwarp(kFullMask);
    Ring ring(barriers);
    int bytes = 0;
    if constexpr (kIsTrellis) bytes = readers.keys.copied_bytes() + readers.values.copied_bytes();
    const auto fetch = [&](int ahead, int stage) {
      constexpr int kHalves = Tiled::kHalves;
      feed.advance_to(ahead * kHalves);
      Unit units[kHalves];
      unrolled<kHalves>([&](int i) { units[i] = feed.place(ahead * kHalves + i); });
      ring.fill(stage, ahead < count, bytes, [&](const Ring& into) {
        readers.keys.fetch(into, units, job.sides.key.pool.page_stride, tile_at(stage));
        readers.values.fetch(into, units, job.sides.value.pool.page_stride,
                             tile_at(stage) + key_bytes);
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
    tiled.attention.save(columns, piece.worker);
  }
};

template <int Dim, int Tiles>
struct ExactStream {
  using Tiled = TileAttention<ExactLayout, ExactLayout, Dim, Tiles>;

  __device__ __forceinline__ static void run(const typename Tiled::Readers& readers,
                                             const Columns& columns, const Piece& piece) {
    const AttendJob& job = columns.job;
    Tiled tiled(readers, columns);
    const int early = tiles_of(piece.run.spans.first, kPageUnit);
#pragma unroll 1
    for (int i = piece.begin; i < piece.end; ++i) {
      const Segment segment = i < early ? Segment::first : Segment::last;
      tiled.enter(segment, piece.run.spans[segment]);
      const int position = (tiled.span.begin / kPageUnit + (i < early ? i : i - early)) * kPageUnit;
      const int slot = job.table.slot(piece.run.sequence, position);
      const BySide<uint8_t*> tile{job.sides.key.pool.row(columns.kv_head, slot),
                                  job.sides.value.pool.row(columns.kv_head, slot)};
      const int begin = tiled.span.begin - position;
      const int end = tiled.span.end - position;
      tiled.readers.keys.open(tile.key, begin, end);
      tiled.readers.values.open(tile.value, begin, end);
      if constexpr (Tiled::kIsLatent) tiled.readers.latent.open(tile.key, begin, end);
      tiled.add(tile, position);
    }
    tiled.attention.save(columns, piece.worker);
  }
};

/// Which of a job's work is one warp's.
struct Post {
  int kv_head;
  int first_column;
  int shared_byte;
  int worker;
};

/// A warp's stretch of one pool. It has up to `Width` columns.
template <typename Stream, int Width>
__device__ __forceinline__ void attend(const AttendJob& job, Post post,
                                       const typename Stream::Tiled::Readers& readers) {
  const auto start_after = [&](int row, int step) {
    return job.run_starts[min(row + (lane_index() + 1) * step, job.rows)];
  };
  const int coarse = start_after(0, job.search_step);
  const Shares shares = *job.shares;
  const auto start_of = [&](int worker) {
    return static_cast<int>(min(int64_t{worker} * shares.per_worker, int64_t{shares.total}));
  };
  const int end = start_of(post.worker + 1);
  for (int begin = start_of(post.worker); begin < end;) {
    const auto passed = [&](int start) {
      return __popc(__ballot_sync(kFullMask, static_cast<int>(start <= begin)));
    };
    int row = job.search_step * passed(coarse);
#pragma unroll 1
    for (int step = job.search_step / kWarp; step > 0; step /= kWarp)
      row += step * passed(start_after(row, step));

    const RunWork run = job.runs[row];
    const int first_tile = job.run_starts[row] + job.start_cost;
    const int run_end = job.run_starts[row + 1];
    const Piece piece{run, max(begin - first_tile, 0), min(end, run_end) - first_tile, post.worker};
    begin = run_end;
    if (piece.end <= piece.begin) continue;
    const int columns = min(run.queries * job.group - post.first_column, Width);
    Stream::run(readers,
                {job, post.kv_head, row, post.first_column, columns, Width, post.shared_byte},
                piece);
  }
}

template <typename KeyLayout, typename ValueLayout, int Dim, int Tiles>
__global__ void __launch_bounds__(
    PackedStream<KeyLayout, ValueLayout, Dim, Tiles>::kMaxWarps* kWarp, 1)
    stream_kernel(const __grid_constant__ AttendJobs jobs) {
  using Stream = PackedStream<KeyLayout, ValueLayout, Dim, Tiles>;
  constexpr int kColumns = Stream::Tiled::kColumns;
  const AttendJob& job = jobs.packed;
  // A block's warps have the same head, and so share its tables in the L1 cache.
  const int warp = static_cast<int>(blockIdx.x * (blockDim.x / kWarp)) + warp_index();
  const int team = warp / job.workers;
  Post post{team / job.column_tiles, team % job.column_tiles * kColumns, Stream::shared_byte(job),
            warp % job.workers * job.worker_stride % job.workers};
  const bool has_work = post.kv_head < job.sides.key.pool.extent.heads;
  if (!has_work) post.kv_head = 0;
  Scorer<KeyLayout, Dim, Tiles>::prefetch(job.sides.key, post.kv_head, warp % job.workers,
                                          job.workers);
  Stream::Keys::fill_table(job.sides.key, dynamic_shared());
  Stream::Values::fill_table(job.sides.value, Stream::value_table(job));
  const typename Stream::Tiled::Readers readers(job, post.kv_head,
                                                {dynamic_shared(), Stream::value_table(job)});
  __syncthreads();

  await_prior_grid();
  launch_dependents();
  if (!has_work) return;
  attend<Stream, kColumns>(job, post, readers);
  if (jobs.exact.partial_softmax == nullptr) return;
  post.worker = job.workers - 1 - post.worker;
  attend<ExactStream<Dim, Tiles>, kColumns>(jobs.exact, post, {jobs.exact, post.kv_head});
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
          Stream::kRingTiles,
          Stream::kStartCost,
          Stream::kScorerBytes};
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

using Plain = Layout<Unquantized, ScaleRule::none>;
using Fp8 = Layout<E4m3, ScaleRule::none>;
template <int Bits>
using MinMax = Layout<SmallIntegers<Bits>, ScaleRule::min_max>;
template <int Bits>
using Lloyd = Layout<Centroids<Bits>, ScaleRule::norm>;

std::vector<StreamKernel> all_kernels() {
  std::vector<StreamKernel> kernels;
  add_served_kernels<Plain>(kernels);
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
