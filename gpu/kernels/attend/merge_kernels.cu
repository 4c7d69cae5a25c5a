// The kernels after the stream; see job.cuh. Each has a block for a query and a thread for a
// channel. Their time is nearly all latency, so they load early and in few rounds.

#include <algorithm>

#include "gpu/kernels/attend/folds.cuh"
#include "gpu/kernels/attend/job.cuh"

namespace kvlens::gpu {
namespace {

constexpr int kPartialsInFlight = 3;
/// One block cannot read a head's partials quickly once they hold this many numbers, as with one
/// sequence on one KV head. They are then merged first, to a few.
constexpr int kManyNumbers = 96 * 1024;
constexpr int kPremergedPartials = 32;

/// One thread merges every `stride`-th of `count` partials, at four channels.
struct ThreadMerge {
  __device__ ThreadMerge(const AttendJob& job, int64_t first, int count, int stride, int quad) {
    const auto* outputs = reinterpret_cast<const float4*>(job.partial_outputs) + quad;
    for (int done = 0; done < count; done += stride * kPartialsInFlight) {
      Softmax partials[kPartialsInFlight];
      float4 quads[kPartialsInFlight];
      float row_max = softmax.row_max;
      unrolled<kPartialsInFlight>([&](int i) {
        const int64_t index = first + min(done + i * stride, count - 1);
        partials[i] = job.partial_softmax[index];
        quads[i] = outputs[index * (job.mixed().dim / 4)];
        row_max = fmaxf(row_max, partials[i].row_max);
      });
      const float rescale = softmax.rescale_to(row_max);
      output = {output.x * rescale, output.y * rescale, output.z * rescale, output.w * rescale};
      unrolled<kPartialsInFlight>([&](int i) {
        // Past the end, the last partial was loaded again, and must get a weight of zero.
        if (done + i * stride >= count) partials[i].row_max = -INFINITY;
        const float weight = softmax.merge(partials[i]);
        output = {fmaf(quads[i].x, weight, output.x), fmaf(quads[i].y, weight, output.y),
                  fmaf(quads[i].z, weight, output.z), fmaf(quads[i].w, weight, output.w)};
      });
    }
  }

  Softmax softmax;
  float4 output{};
};

/// Where the partials of a block's query lie, for one of the job's segments.
struct Partials {
  Partials() = default;
  __device__ Partials(const AttendJob& job, int row, int head, int segment = 0) {
    const int first_row =
        job.run_length == 1 ? row : job.batch.run_of(row, job.run_length).first_row;
    const int span = first_row * job.segments + segment;
    const int begin = job.first_tiles[span];
    const int end = job.first_tiles[span + 1];
    const int tiles = max(job.tiles_per_worker(), 1);
    const int column = (row - first_row) * job.group + head % job.group;
    first = job.partial_index(head / job.group, column, begin / tiles, span);
    count = begin < end ? (end - 1) / tiles + 1 - begin / tiles : 0;
  }

  int64_t first = 0;
  int count = 0;
};

/// Every `stride`th of `count` partials as one, which up to 32 rows of threads take in turns. The
/// first threads each get a channel of its output.
struct BlockMerge {
  __device__ BlockMerge(const AttendJob& job, int64_t first, int count, int stride,
                        float4* row_outputs) {
    __shared__ float4 row_memory[kWarp];  // as a shared variable can have no initializer
    static_assert(sizeof(Softmax) == sizeof(float4));
    auto* row_softmax = reinterpret_cast<Softmax*>(row_memory);
    const int quads = job.mixed().dim / 4;
    const int rows = static_cast<int>(blockDim.x) / quads;
    const int row = thread_index() / quads;
    const ThreadMerge own(job, first + int64_t{row} * stride, count - row * stride, rows * stride,
                          thread_index() % quads);
    row_outputs[thread_index()] = own.output;
    if (thread_index() % quads == 0) row_softmax[row] = own.softmax;
    __syncthreads();

    Softmax each = row_softmax[min(lane_index(), rows - 1)];
    const float row_max = reduce_lanes(each.row_max, kWarp, Max());
    if (lane_index() >= rows) each.row_max = -INFINITY;
    const float weight = each.rescale_to(row_max);
    softmax = {row_max, reduce_lanes(each.sum_exp, kWarp, Plus()),
               reduce_lanes(each.sum_offset, kWarp, Plus())};
    const auto* shared = reinterpret_cast<const float*>(row_outputs);
    for (int other = 0; other < rows && thread_index() < job.mixed().dim; ++other) {
      output = fmaf(shared[other * job.mixed().dim + thread_index()],
                    __shfl_sync(kFullMask, weight, other), output);
    }
  }

  Softmax softmax;
  float output = 0;
};

/// The partials of the exact pool, at one channel. There are usually few, and those load early.
class ExactMerge {
 public:
  __device__ ExactMerge(const AttendJob& job, int row, int head) : job_(job) {
    if (job.segments == 0) return;
    first_ = {job, row, head, 0};
    last_ = {job, row, head, 1};
  }

  __device__ void load(int channel, int done = 0) {
    unrolled<kInFlight>([&](int i) {
      const int own = done + i;
      if (own >= count()) return;
      const int64_t index =
          own < first_.count ? first_.first + own : last_.first + (own - first_.count);
      softmax_[i] = job_.partial_softmax[index];
      outputs_[i] = job_.partial_outputs[index * job_.mixed().dim + channel];
    });
  }

  /// After `load`.
  template <typename Add>
  __device__ void for_each(int channel, Add add) {
    for (int done = 0; done < count(); load(channel, done += kInFlight)) {
      unrolled<kInFlight>([&](int i) {
        if (done + i < count()) add(softmax_[i], outputs_[i]);
      });
    }
  }

 private:
  static constexpr int kInFlight = 4;

  __device__ int count() const { return first_.count + last_.count; }

  const AttendJob& job_;
  Partials first_, last_;
  Softmax softmax_[kInFlight];
  float outputs_[kInFlight] = {};
};

/// Each block leaves its share of a query's partials in the first of them.
__global__ void __launch_bounds__(kMaxThreads)
    premerge_kernel(const __grid_constant__ AttendJob job) {
  __shared__ float4 row_outputs[kMaxThreads];
  launch_dependents();
  const Partials all(job, static_cast<int>(blockIdx.z), static_cast<int>(blockIdx.y));
  await_prior_grid();
  if (all.count <= kPremergedPartials) return;
  const int64_t first = all.first + blockIdx.x;
  const BlockMerge merged(job, first, all.count - static_cast<int>(blockIdx.x), kPremergedPartials,
                          row_outputs);
  if (thread_index() == 0) job.partial_softmax[first] = merged.softmax;
  if (thread_index() < job.mixed().dim)
    job.partial_outputs[first * job.mixed().dim + thread_index()] = merged.output;
}

__global__ void __launch_bounds__(kMaxThreads)
    merge_kernel(const __grid_constant__ AttendJobs jobs, int max_partials) {
  __shared__ float4 row_outputs[kMaxThreads];
  const AttendJob& job = jobs.packed;
  const SideJob& side = job.mixed();
  const auto heads = static_cast<unsigned>(job.queries.extent.heads);
  const auto head = static_cast<int>(blockIdx.x % heads);
  const auto row = static_cast<int>(blockIdx.x / heads);
  const int channel = thread_index() % side.dim;
  const ChannelDecoder decoder(side.codec, head / job.group, min(channel, side.channels - 1));

  const float gain = side.folded.block == 0
                         ? 1
                         : side.folded
                               .groups[(side.table_head(head / job.group) * side.channels +
                                        min(channel, side.channels - 1)) /
                                       kGradedGroup]
                               .gain;
  // The stream lets this kernel start only once the spans are known.
  const Partials all(job, row, head);
  ExactMerge exact(jobs.exact, row, head);

  await_prior_grid();
  exact.load(channel);
  const BlockMerge merged(job, all.first, min(all.count, max_partials), 1, row_outputs);
  const float offset = merged.softmax.sum_offset;
  auto* shared = reinterpret_cast<float*>(row_outputs);
  __syncthreads();
  if (thread_index() < side.dim)
    shared[side.order.channel_at(channel)] = merged.output + (side.folded.block > 0 ? 0 : offset);
  __syncthreads();
  float output = decoder.folds.into_output(shared[channel] * decoder.step * gain, shared) +
                 offset * decoder.mean;

  Softmax softmax = merged.softmax;
  const auto add = [&](const Softmax& other, float its_output) {
    output *= softmax.rescale_to(fmaxf(softmax.row_max, other.row_max));
    output = fmaf(its_output, softmax.merge(other), output);
  };
  exact.for_each(channel, add);
  if (job.sinks != nullptr) add({job.sinks[head] * kLog2OfE, 1}, 0);
  if (thread_index() < side.channels)
    job.outputs.set(head, row, channel, output * softmax.normalizer());
}

}  // namespace

cudaError_t launch_merge(const AttendJobs& jobs, cudaStream_t stream) {
  const AttendJob& job = jobs.packed;
  const int dim = job.mixed().dim;
  const auto threads_for = [&](int partials) {
    const int fours_of_rows = ceil_div(partials, 4 * kPartialsInFlight);
    return std::min({fours_of_rows, kWarp / 4, kMaxThreads / dim}) * dim;
  };
  const int64_t heads = job.queries.extent.heads;
  const int partials = ceil_div(job.workers, ceil_div(job.rows, job.run_length));
  const Grid queries{.x = heads * job.rows, .overlaps = true};
  if (partials * dim < kManyNumbers)
    return launch(merge_kernel, queries, threads_for(partials), stream, jobs, job.workers);
  const cudaError_t status = launch(
      premerge_kernel, {.x = kPremergedPartials, .y = heads, .z = job.rows, .overlaps = true},
      threads_for(ceil_div(partials, kPremergedPartials)), stream, job);
  return status != cudaSuccess ? status
                               : launch(merge_kernel, queries, threads_for(kPremergedPartials),
                                        stream, jobs, kPremergedPartials);
}

}  // namespace kvlens::gpu
