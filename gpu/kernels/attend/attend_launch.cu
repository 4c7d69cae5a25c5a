// Chooses the kernels for a step of attention, and lays out their jobs; see job.cuh.

#include <algorithm>
#include <bit>
#include <numeric>

#include "gpu/kernels/attend/job.cuh"

namespace kvlens::gpu {
namespace {

int device_attribute(cudaDeviceAttr attribute) {
  int value = 0;
  cudaDeviceGetAttribute(&value, attribute, current_device());
  return value;
}

/// Hands out scratch memory, or with none only counts it.
struct Scratch {
  template <typename Item>
  void take(Item*& items, int64_t count) {
    if (start != nullptr) items = reinterpret_cast<Item*>(start + bytes);
    bytes += ceil_div<int64_t>(count * sizeof(Item), kLineBytes) * kLineBytes;
  }

  uint8_t* start = nullptr;
  int64_t bytes = 0;
};

/// A multiplier near the golden section that permutes the numbers below `count`.
int spreading_stride(int count) {
  int stride = count * 5 / 8;
  while (std::gcd(stride, count) != 1) ++stride;
  return stride;
}

/// The stream kernel for a step, and its jobs.
class Launch {
 public:
  explicit Launch(const AttendStep& step) : step_(step) {
    const int queries = step.batch.query_starts == nullptr ? 1 : step.batch.usual_queries;
    for (const StreamKernel& other : stream_kernels()) {
      const bool is_better = kernel_ == nullptr || (other.columns > kernel_->columns &&
                                                    other.sides.key.dim == kernel_->sides.key.dim &&
                                                    queries * step.group() > kernel_->columns);
      if (is_better && serves(other)) kernel_ = &other;
    }
    if (kernel_ == nullptr) return;
    run_length_ = std::clamp(kernel_->columns / step.group(), 1, queries);
    share_out_memory();
  }

  /// False too if the tables leave no room for one warp's tiles.
  bool has_kernel() const { return warps_ > 0; }

  AttendJobs jobs(BySide<LoadedCodec> loaded, Scratch& scratch) const {
    BySide<SideJob> packed = sides_;
    BySide<SideJob> exact;
    for (const Side side : kSides) {
      static_cast<LoadedCodec&>(packed[side]) = loaded[side];
      exact[side] = side_of(step_.cache.exact_pool(side), side);
      exact[side].query_type = exact[side].pool.dtype;
    }
    AttendJobs both{job(packed, step_.cache.packed.table), job(exact, step_.cache.exact.table)};
    both.packed.tile_tokens = kernel_->tile_tokens;
    both.packed.start_cost = kernel_->start_cost;
    // Exact tiles are not fetched ahead.
    both.exact.tile_time = kernel_->tile_tokens > kPageUnit ? 0.75F : 1.25F;

    scratch.take(both.packed.runs, step_.rows());
    scratch.take(both.packed.reads, 3 * step_.rows());
    both.exact.runs = both.packed.runs;
    both.exact.reads = both.packed.reads;
    take_memory(both.packed, true, scratch);
    take_memory(both.exact, step_.cache.keeps_tokens(), scratch);
    return both;
  }

  cudaError_t launch_stream(const AttendJobs& jobs, cudaStream_t stream) const {
    return launch(kernel_->kernel, grid_, warps_ * kWarp, stream, jobs);
  }

 private:
  int column_tiles() const { return ceil_div(step_.group(), kernel_->columns); }
  /// The sets of warps that each read the whole cache of one head.
  int teams() const { return step_.kv_heads() * column_tiles(); }

  SideJob side_of(const Pool& pool, Side side) const {
    SideJob own{};
    own.pool = pool;
    own.dim = kernel_->sides[side].dim;
    own.channels = step_.dim(side);
    return own;
  }

  AttendJob job(BySide<SideJob> sides, PageTable table) const {
    AttendJob job{};
    job.queries = step_.queries;
    job.outputs = step_.outputs;
    job.sides = sides;
    job.table = table;
    job.unit_bits = std::bit_width(static_cast<uint32_t>(table.page_tokens / kPageUnit - 1));
    job.batch = step_.batch;
    job.reading = step_.reading();
    job.sinks = step_.sinks;
    job.is_latent = step_.is_latent;
    job.rows = step_.rows();
    for (job.search_step = 1; job.search_step < ceil_div(job.rows, kWarp);)
      job.search_step *= kWarp;
    job.tile_tokens = kPageUnit;
    job.start_cost = 1;
    job.tile_time = 1;
    job.group = step_.group();
    job.by_group = Divisor(job.group);
    job.run_length = run_length_;
    job.column_tiles = column_tiles();
    job.workers = static_cast<int>(grid_.x * warps_ / teams());
    job.worker_stride = spreading_stride(job.workers);
    return job;
  }

  void take_memory(AttendJob& job, bool has_pool, Scratch& scratch) const {
    scratch.take(job.shares, 1);
    scratch.take(job.run_starts, job.rows + 1);
    if (!has_pool) return;
    const int64_t heads = step_.queries.extent.heads;
    for (const Side side : kSides) {
      if (side == Side::value && !job.is_latent) continue;
      scratch.take(job.sides[side].query_scales, heads * job.rows);
      scratch.take(job.sides[side].prepared_queries, heads * job.rows * job.sides[side].dim);
    }
    const int64_t partials = heads * run_length_ * (job.workers + job.rows);
    scratch.take(job.partial_softmax, partials);
    scratch.take(job.partial_outputs, partials * job.mixed().dim);
  }

  void share_out_memory() {
    int table_bytes = 0;
    int warp_bytes = kernel_->scorer_bytes + kBarrierBytes;
    for (const Side side : kSides) {
      SideJob& own = sides_[side] = side_of(step_.cache.packed_pool(side), side);
      kernel_->sides[side].describe(own, step_.cache.codecs[side]);
      table_bytes += own.table_bytes;
      warp_bytes += own.tile_bytes * kernel_->ring_tiles;
    }
    const int room = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) - table_bytes;
    warps_ = std::min(room / warp_bytes, kernel_->max_warps);
    if (!has_kernel()) return;
    grid_.x = std::max(device_attribute(cudaDevAttrMultiProcessorCount), ceil_div(teams(), warps_));
    grid_.shared_bytes = table_bytes + warps_ * warp_bytes;
  }

  bool serves(const StreamKernel& kernel) const {
    const CacheView& cache = step_.cache;
    return kernel.is_latent == step_.is_latent && std::ranges::all_of(kSides, [&](Side side) {
             const StreamKernel::OfSide& own = kernel.sides[side];
             return own.matches(
                 cache.packed.rows[side], cache.codecs[side], own.dim,
                 {side == Side::key || step_.is_latent, side == step_.attended_side()});
           });
  }

  const AttendStep& step_;
  const StreamKernel* kernel_ = nullptr;
  int run_length_ = 1;
  int warps_ = 0;
  BySide<SideJob> sides_;
  Grid grid_{.overlaps = true};
};

}  // namespace

std::optional<int64_t> attend_scratch_bytes(const AttendStep& step) {
  const Launch chosen(step);
  if (!chosen.has_kernel()) return std::nullopt;
  Scratch scratch;
  chosen.jobs({}, scratch);
  return scratch.bytes;
}

cudaError_t launch_attend(const AttendStep& step, BySide<LoadedCodec> loaded, void* memory,
                          cudaStream_t stream) {
  const Launch chosen(step);
  if (!chosen.has_kernel()) return cudaErrorInvalidValue;
  Scratch scratch{static_cast<uint8_t*>(memory)};
  const AttendJobs jobs = chosen.jobs(loaded, scratch);
  cudaError_t status = launch_prepare(jobs, stream);
  if (status == cudaSuccess) status = chosen.launch_stream(jobs, stream);
  return status == cudaSuccess ? launch_merge(jobs, stream) : status;
}

}  // namespace kvlens::gpu
