// Chooses the kernels for a step of attention, and lays out their jobs; see job.cuh.

#include <algorithm>

#include "gpu/kernels/attend/job.cuh"

namespace kvlens::gpu {
namespace {

/// Hands out scratch memory, or with none only counts it.
struct Scratch {
  template <typename Item>
  void take(Item*& items, int64_t count) {
    if (start != nullptr) items = reinterpret_cast<Item*>(start + bytes);
    bytes += ceil_div<int64_t>(count * sizeof(Item), 16) * 16;
  }

  uint8_t* start = nullptr;
  int64_t bytes = 0;
};

/// The stream over one pool.
class Pass {
 public:
  Pass(const AttendStep& step, bool is_exact)
      : step_(step),
        pools_(is_exact ? step.cache.exact : step.cache.packed),
        codecs_(is_exact ? BySide<const FittedCodec*>() : step.cache.codecs),
        segments_(is_exact ? 2 : 1) {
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

  AttendJob job(BySide<LoadedCodec> loaded, Scratch& scratch) {
    AttendJob job{};
    job.queries = step_.queries;
    job.outputs = step_.outputs;
    job.sides = sides_;
    job.table = pools_.table;
    job.batch = step_.batch;
    job.reading = step_.reading();
    job.sinks = step_.sinks;
    job.is_latent = step_.is_latent;
    job.rows = step_.rows();
    job.segments = segments_;
    job.group = step_.group();
    job.run_length = run_length_;
    job.column_tiles = ceil_div(job.group, kernel_->columns);
    const int64_t queries = step_.queries.extent.heads * job.rows;
    for (const Side side : kSides) {
      SideJob& own = job.sides[side];
      if (codecs_[side] != nullptr) {
        own.codec = loaded[side].codec;
        own.folded = loaded[side].folded;
      }
      if (side == Side::value && !job.is_latent) continue;
      scratch.take(own.query_scales, queries);
      scratch.take(own.prepared_queries, queries * own.dim);
    }

    const int all_tiles = step_.kv_heads() * job.column_tiles;
    grid_.x =
        std::max(device_attribute(cudaDevAttrMultiProcessorCount), ceil_div(all_tiles, warps_));
    job.workers = static_cast<int>(grid_.x * warps_ / all_tiles);
    const int64_t partials =
        step_.queries.extent.heads * run_length_ * (job.workers + job.span_count());
    scratch.take(job.first_tiles, job.span_count() + 1);
    scratch.take(job.spans, job.span_count());
    scratch.take(job.reads, job.span_count());
    scratch.take(job.partial_softmax, partials);
    scratch.take(job.partial_outputs, partials * job.mixed().dim);
    return job;
  }

  cudaError_t launch_stream(const AttendJob& job, cudaStream_t stream) const {
    return launch(kernel_->kernel, grid_, warps_ * kWarp, stream, job);
  }

 private:
  void share_out_memory() {
    int table_bytes = 16;  // a gap, as after each tile
    int warp_bytes = 0;
    for (const Side side : kSides) {
      SideJob& own = sides_[side];
      own.pool = pools_.rows[side];
      own.dim = kernel_->sides[side].dim;
      own.channels = step_.dim(side);
      kernel_->sides[side].describe(own, codecs_[side]);
      table_bytes += own.table_bytes;
      warp_bytes += own.tile_bytes * kernel_->ring_tiles;
    }
    const int room = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) - table_bytes;
    warps_ = std::min(room / warp_bytes, kernel_->max_warps);
    grid_.shared_bytes = table_bytes + warps_ * warp_bytes;
  }

  bool serves(const StreamKernel& kernel) const {
    return kernel.is_latent == step_.is_latent && std::ranges::all_of(kSides, [&](Side side) {
             const StreamKernel::OfSide& own = kernel.sides[side];
             return own.matches(
                 pools_.rows[side], codecs_[side], own.dim,
                 {side == Side::key || step_.is_latent, side == step_.attended_side()});
           });
  }

  const AttendStep& step_;
  const Pools& pools_;
  BySide<const FittedCodec*> codecs_;
  int segments_;
  const StreamKernel* kernel_ = nullptr;
  int run_length_ = 1;
  int warps_ = 0;
  BySide<SideJob> sides_;
  Grid grid_{.overlaps = true};
};

struct Passes {
  explicit Passes(const AttendStep& step) : packed(step, false) {
    if (step.cache.keeps_tokens()) exact.emplace(step, true);
  }
  bool have_kernels() const { return packed.has_kernel() && (!exact || exact->has_kernel()); }
  AttendJobs jobs(BySide<LoadedCodec> loaded, Scratch& scratch) {
    return {packed.job(loaded, scratch), exact ? exact->job(loaded, scratch) : AttendJob{}};
  }

  Pass packed;
  std::optional<Pass> exact;
};

}  // namespace

std::optional<int64_t> attend_scratch_bytes(const AttendStep& step) {
  Passes passes(step);
  if (!passes.have_kernels()) return std::nullopt;
  Scratch scratch;
  passes.jobs({}, scratch);
  return scratch.bytes;
}

cudaError_t launch_attend(const AttendStep& step, BySide<LoadedCodec> loaded, void* memory,
                          cudaStream_t stream) {
  Passes passes(step);
  if (!passes.have_kernels()) return cudaErrorInvalidValue;
  Scratch scratch{static_cast<uint8_t*>(memory)};
  const AttendJobs jobs = passes.jobs(loaded, scratch);
  cudaError_t status = launch_prepare(jobs, stream);
  if (status == cudaSuccess && passes.exact)
    status = passes.exact->launch_stream(jobs.exact, stream);
  if (status == cudaSuccess) status = passes.packed.launch_stream(jobs.packed, stream);
  return status == cudaSuccess ? launch_merge(jobs, stream) : status;
}

}  // namespace kvlens::gpu
