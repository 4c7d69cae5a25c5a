// The kernel that streams the cache, for each pair of layouts and head size; see job.cuh.

#include <algorithm>
#include <vector>

#include "gpu/kernels/attend/running_attention.cuh"

namespace kvlens::gpu {
namespace {

/// A block's shared memory is the tables, and then each warp's ring of tiles.
template <typename KeyLayout, typename ValueLayout, int Dim>
struct Stream {
  using Attention = RunningAttention<KeyLayout, ValueLayout, Dim>;
  using Keys = typename Attention::Keys;
  using Values = typename Attention::Values;

  static constexpr int kMaxWarps = Dim <= 128 ? 16 : 8;
  static constexpr int kTableBytes = Keys::kTableBytes + Values::kTableBytes + 16;
  static constexpr int kTileBytes = Keys::kTileBytes + Values::kTileBytes;
  static constexpr int kRingTiles = kTileBytes <= 2560 ? 4 : 3;

  /// Attends over `count` of a sequence's visible tiles.
  __device__ __forceinline__ static void run(const AttendJob& job, int sequence, int kv_head,
                                             int skipped, int count, Attention& attention) {
    const TokenRange visible = job.table.visible(sequence, job.spec);
    const int first = static_cast<int>(visible.begin) / kPageUnit + skipped;
    const BySide<const uint8_t*> tables{dynamic_shared(), dynamic_shared() + Keys::kTableBytes};
    uint8_t* ring = dynamic_shared() + kTableBytes + warp_index() * kRingTiles * kTileBytes;
    const uint8_t* keys = job.pools.key.vector(kv_head, 0);
    const uint8_t* values = job.pools.value.vector(kv_head, 0);

    int places = 0;  // of the next 32 tiles in the pool, one in each lane
    int slot = 0;
#pragma unroll 1
    for (int ahead = 0; ahead < count + kRingTiles - 1; ++ahead) {
      wait_for_copies<kRingTiles - 2>();
      __syncwarp(kFullMask);
      if (ahead < count) {
        if (ahead % kWarp == 0) {
          const int tile = first + min(ahead + lane_index(), count - 1);
          places = static_cast<int>(job.table.slot(sequence, tile * kPageUnit));
        }
        const int place = __shfl_sync(kFullMask, places, ahead);
        uint8_t* tile = ring + slot * kTileBytes;
        Keys::fetch(keys, 2 * static_cast<int>(job.pools.key.extent.dim), place, tile);
        Values::fetch(values, 2 * static_cast<int>(job.pools.value.extent.dim), place,
                      tile + Keys::kTileBytes);
      }
      commit_copies();
      slot = slot + 1 < kRingTiles ? slot + 1 : 0;
      if (ahead < kRingTiles - 1) continue;

      uint8_t* tile = ring + slot * kTileBytes;
      const int position = (first + ahead - (kRingTiles - 1)) * kPageUnit;
      const int begin = max(static_cast<int>(visible.begin) - position, 0);
      const int end = min(static_cast<int>(visible.end) - position, kPageUnit);
      if (end - begin < kPageUnit) {
        Values::clear_outside(begin, end, tile + Keys::kTileBytes);
        __syncwarp(kFullMask);
      }
      attention.add({tile, tile + Keys::kTileBytes}, tables, position, begin, end);
    }
  }
};

/// The sequence that holds a tile, looking on from one that lies no later.
__device__ int sequence_of(const AttendJob& job, int tile, int sequence) {
  for (int passed = kWarp; passed == kWarp; sequence += passed) {
    const bool is_past = job.first_tiles[min(sequence + 1 + lane_index(), job.sequences)] <= tile;
    passed = __popc(__ballot_sync(kFullMask, static_cast<int>(is_past)));
  }
  return sequence;
}

template <typename Stream>
__global__ void __launch_bounds__(Stream::kMaxWarps* kWarp, 1)
    stream_kernel(const __grid_constant__ AttendJob job) {
  launch_dependents();
  Stream::Keys::fill_table(job.codecs.key, dynamic_shared());
  Stream::Values::fill_table(job.codecs.value, dynamic_shared() + Stream::Keys::kTableBytes);
  __syncthreads();

  // Counted across the blocks, so that a short cache still spreads over the whole GPU.
  const int warp = warp_index() * static_cast<int>(gridDim.x) + static_cast<int>(blockIdx.x);
  const int all_head_tiles = static_cast<int>(job.pools.key.extent.heads) * job.head_tiles;
  const int worker = warp / all_head_tiles;
  const int kv_head = warp % all_head_tiles / job.head_tiles;
  const int skipped_heads = warp % job.head_tiles * kHeadsPerTile;
  const int first_head = kv_head * job.group + skipped_heads;
  const int heads = min(job.group - skipped_heads, kHeadsPerTile);

  await_prior_grid();
  const int share = job.tiles_per_worker();
  const int end = min((worker + 1) * share, job.first_tiles[job.sequences]);
  int sequence = 0;
  for (int tile = worker * share; tile < end;) {
    sequence = sequence_of(job, tile, sequence);
    const int stop = min(job.first_tiles[sequence + 1], end);
    typename Stream::Attention attention(job, sequence, first_head, heads);
    Stream::run(job, sequence, kv_head, tile - job.first_tiles[sequence], stop - tile, attention);
    attention.save(sequence, first_head, heads, worker);
    tile = stop;
  }
}

struct Variant {
  void (*kernel)(AttendJob);
  BySide<bool (*)(const FittedCodec*)> matches;
  BySide<ChannelOrder> orders;
  DType query_type;
  int dim;
  int max_warps;
  int table_bytes;
  int warp_bytes;
};

template <typename KeyLayout, typename ValueLayout, int Dim = 64>
void add_variants(std::vector<Variant>& variants) {
  using Chosen = Stream<KeyLayout, ValueLayout, Dim>;
  variants.push_back({stream_kernel<Chosen>,
                      {KeyLayout::matches, ValueLayout::matches},
                      {KeyLayout::order(), ValueLayout::order()},
                      KeyLayout::Levels::kType,
                      Dim,
                      Chosen::kMaxWarps,
                      Chosen::kTableBytes,
                      Chosen::kRingTiles * Chosen::kTileBytes});
  if constexpr (Dim < kMaxAttendDim) add_variants<KeyLayout, ValueLayout, 2 * Dim>(variants);
}

using Plain = Layout<Unquantized, ScaleRule::none>;
using Fp8 = Layout<E4m3, ScaleRule::none>;
using Fp8PerToken = Layout<E4m3, ScaleRule::abs_max>;
using Int8 = Layout<SignedBytes, ScaleRule::none>;
using Int8PerToken = Layout<SignedBytes, ScaleRule::abs_max>;
using Q8 = Layout<SignedBytes, ScaleRule::ggml_abs_max>;
using Q4 = Layout<SmallIntegers<4>, ScaleRule::ggml_signed_max>;
template <int Bits>
using MinMax = Layout<SmallIntegers<Bits>, ScaleRule::min_max>;
template <int Bits>
using Lloyd = Layout<Centroids<Bits>, ScaleRule::norm>;
template <int Bits>
using Lens = Layout<TrellisLevels<Bits>, ScaleRule::best_fit>;

std::vector<Variant> all_variants() {
  std::vector<Variant> variants;
  add_variants<Plain, Plain>(variants);
  add_variants<Fp8, Fp8>(variants);
  add_variants<Fp8PerToken, Fp8PerToken>(variants);
  add_variants<Int8, Int8>(variants);
  add_variants<Int8PerToken, Int8PerToken>(variants);
  add_variants<Fp8, MinMax<4>>(variants);
  add_variants<Lloyd<8>, MinMax<4>>(variants);
  add_variants<Lloyd<4>, MinMax<4>>(variants);
  add_variants<Lloyd<3>, MinMax<4>>(variants);
  add_variants<Lloyd<3>, MinMax<3>>(variants);
  add_variants<Q8, Q8>(variants);
  add_variants<Q4, Q4>(variants);
  add_variants<Lens<5>, Lens<3>>(variants);
  add_variants<Lens<4>, Lens<2>>(variants);
  add_variants<Lens<2>, Lens<2>>(variants);
  return variants;
}

/// The stream applies RoPE to the mean of keys only, and only to the pairs (i, i + dim / 2).
bool supports_rope(const DecodeStep& step) {
  return std::ranges::all_of(kSides, [&](Side side) {
    if (step.codecs[side] == nullptr) return true;
    const RopeTable& rope = step.codecs[side]->stages.rope;
    return rope.frequencies == kNoTable ||
           (side == Side::key && !rope.adjacent_pairs && 2 * rope.pairs == step.dim(side));
  });
}

const Variant* variant_for(const DecodeStep& step) {
  static const std::vector<Variant> variants = all_variants();
  if (!supports_rope(step)) return nullptr;
  const auto found = std::ranges::find_if(variants, [&](const Variant& variant) {
    return std::ranges::all_of(kSides, [&](Side side) {
      const int dim = step.dim(side);
      return variant.matches[side](step.codecs[side]) &&
             (step.codecs[side] != nullptr ? dim == variant.dim
                                           : dim <= variant.dim && dim % 8 == 0);
    });
  });
  return found == variants.end() ? nullptr : &*found;
}

/// A job with its scratch memory laid out from `scratch` on, and the stream's launch.
struct LaunchPlan {
  LaunchPlan(const DecodeStep& step, const Variant& variant, void* scratch) {
    const int64_t heads = step.queries.extent.heads;
    const int64_t kv_heads = step.pools.key.extent.heads;
    job.queries = step.queries;
    job.outputs = step.outputs;
    job.pools = step.pools;
    job.table = step.table;
    job.spec = step.spec;
    job.dim = variant.dim;
    job.sequences = static_cast<int>(step.queries.extent.tokens);
    job.group = static_cast<int>(heads / kv_heads);
    job.head_tiles = ceil_div(job.group, kHeadsPerTile);
    job.query_type = variant.query_type;
    job.orders = variant.orders;

    const int room =
        device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) - variant.table_bytes;
    warps = std::clamp(room / variant.warp_bytes, 1, variant.max_warps);
    const int64_t head_tiles = kv_heads * job.head_tiles;
    grid.x = std::max<int64_t>(device_attribute(cudaDevAttrMultiProcessorCount),
                               ceil_div<int64_t>(head_tiles, warps));
    grid.overlaps = true;
    grid.shared_bytes = variant.table_bytes + warps * variant.warp_bytes;
    job.workers = static_cast<int>(grid.x * warps / head_tiles);

    const auto take = [&]<typename Item>(Item*& items, int64_t count) {
      if (scratch != nullptr)
        items = reinterpret_cast<Item*>(static_cast<uint8_t*>(scratch) + bytes);
      bytes += ceil_div<int64_t>(count * sizeof(Item), 16) * 16;
    };
    take(job.first_tiles, job.sequences + 1);
    take(job.query_scales, heads * job.sequences);
    take(job.prepared_queries, heads * job.sequences * job.dim);
    take(job.partial_softmax, heads * (job.workers + job.sequences));
    take(job.partial_outputs, heads * (job.workers + job.sequences) * job.dim);
  }

  AttendJob job{};
  Grid grid;
  int warps;
  int64_t bytes = 0;
};

}  // namespace

std::optional<int64_t> attend_scratch_bytes(const DecodeStep& step) {
  const Variant* variant = variant_for(step);
  if (variant == nullptr) return std::nullopt;
  return LaunchPlan(step, *variant, nullptr).bytes;
}

cudaError_t launch_attend(const DecodeStep& step, BySide<const float*> tables, void* scratch,
                          cudaStream_t stream) {
  const Variant* variant = variant_for(step);
  if (variant == nullptr) return cudaErrorInvalidValue;
  LaunchPlan plan(step, *variant, scratch);
  for (const Side side : kSides) {
    if (step.codecs[side] != nullptr)
      plan.job.codecs[side] = {step.codecs[side]->stages, tables[side]};
  }
  cudaError_t status = launch_prepare(plan.job, stream);
  if (status == cudaSuccess)
    status = launch(variant->kernel, plan.grid, plan.warps * kWarp, stream, plan.job);
  return status == cudaSuccess ? launch_merge(plan.job, stream) : status;
}

}  // namespace kvlens::gpu
