// The kernels after the stream; see job.cuh. Each has a block for a query and a thread for a
// channel. Their time is nearly all latency, so they load early and in few rounds.

#include <algorithm>

#include "gpu/kernels/attend/folds.cuh"
#include "gpu/kernels/attend/job.cuh"

namespace kvlens::gpu {
namespace {

constexpr int kPartialsInFlight = 4;
/// One block cannot read a head's partials quickly once they hold this many numbers, as with one
/// sequence on one KV head. They are then merged first, to a few.
constexpr int kManyNumbers = 96 * 1024;
constexpr int kPremergedPartials = 32;

struct Partials {
  int64_t first = 0;
  int count = 0;
};

/// Where the partials of a block's query lie. The stream lets it start only once that is known.
struct QueryPartials {
  /// Lane 0 finds those of the packed pool, and the next two those of the exact one's segments.
  __device__ QueryPartials(const AttendJobs& jobs, int row, int head) {
    const AttendJob& job = jobs.packed;
    const int first_row =
        job.run_length == 1 ? row : job.batch.run_of(row, job.run_length).first_row;
    const int kv_head = job.by_group.quotient(head);
    const int column = (row - first_row) * job.group + job.by_group.remainder(head);
    const bool is_exact = lane_index() > 0 && jobs.exact.segments > 0;
    const int span = is_exact ? 2 * first_row + lane_index() / 2 % 2 : first_row;
    const int* tiles = (is_exact ? jobs.exact.first_tiles : job.first_tiles) + span;
    const auto share =
        static_cast<uint32_t>((is_exact ? jobs.exact.shares : job.shares)->per_worker);
    const auto worker = static_cast<int>(tiles[0] / share);
    const int count =
        tiles[0] < tiles[1] ? static_cast<int>((tiles[1] - 1) / share) + 1 - worker : 0;
    const auto of_lane = [&](const AttendJob& own, int lane) {
      return Partials{
          own.partial_index(kv_head, column, 0, __shfl_sync(kFullMask, worker + span, lane)),
          __shfl_sync(kFullMask, count, lane)};
    };
    packed = of_lane(job, 0);
    if (jobs.exact.segments > 0) unrolled<2>([&](int i) { exact[i] = of_lane(jobs.exact, 1 + i); });
  }

  Partials packed;
  Partials exact[2];
};

/// One thread merges every `stride`-th of `count` partials, at four channels.
template <int Dim>
struct ThreadMerge {
  __device__ ThreadMerge(const AttendJob& job, int64_t first, int count, int stride, int quad) {
    const Softmax* states = job.partial_softmax + first;
    const auto* outputs = reinterpret_cast<const float4*>(job.partial_outputs + first * Dim) + quad;
#pragma unroll 1
    for (int done = 0; done < count; done += stride * kPartialsInFlight) {
      Softmax partials[kPartialsInFlight];
      float4 quads[kPartialsInFlight];
      float row_max = softmax.row_max;
      unrolled<kPartialsInFlight>([&](int i) {
        const int index = min(done + i * stride, count - 1);
        partials[i] = states[index];
        quads[i] = outputs[index * (Dim / 4)];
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

/// Every `stride`th of some partials as one, which up to 32 rows of threads take in turns. The
/// first threads each get a channel of its output.
template <int Dim>
struct BlockMerge {
  __device__ BlockMerge(const AttendJob& job, Partials partials, int stride, float4* row_outputs) {
    __shared__ float4 row_memory[kWarp];  // as a shared variable can have no initializer
    static_assert(sizeof(Softmax) == sizeof(float4));
    auto* row_softmax = reinterpret_cast<Softmax*>(row_memory);
    constexpr unsigned kQuads = Dim / 4;
    const auto rows = static_cast<int>(blockDim.x / kQuads);
    const auto row = static_cast<int>(threadIdx.x / kQuads);
    const auto quad = static_cast<int>(threadIdx.x % kQuads);
    const ThreadMerge<Dim> own(job, partials.first + row * stride, partials.count - row * stride,
                               rows * stride, quad);
    row_outputs[thread_index()] = own.output;
    if (quad == 0) row_softmax[row] = own.softmax;
    __syncthreads();
    if (thread_index() >= Dim) return;

    Softmax each = row_softmax[min(lane_index(), rows - 1)];
    const float row_max = reduce_lanes(each.row_max, kWarp, Max());
    if (lane_index() >= rows) each.row_max = -INFINITY;
    const float weight = each.rescale_to(row_max);
    softmax = {row_max, reduce_lanes(each.sum_exp, kWarp, Plus()),
               reduce_lanes(each.sum_offset, kWarp, Plus())};
    const auto* channel = reinterpret_cast<const float*>(row_outputs) + thread_index();
#pragma unroll 1
    for (int first = 0; first < rows; first += 4) {
      unrolled<4>([&](int i) {
        output =
            fmaf(channel[(first + i) * Dim], __shfl_sync(kFullMask, weight, first + i), output);
      });
    }
  }

  Softmax softmax;
  float output = 0;
};

/// The partials of the exact pool, at one channel. There are usually few, and those load early.
template <int Dim>
class ExactMerge {
 public:
  __device__ ExactMerge(const AttendJob& job, const Partials (&segments)[2], int channel)
      : job_(job), first_(segments[0]), last_(segments[1]), channel_(channel) {
    load(0);
  }

  template <typename Add>
  __device__ void for_each(Add add) {
#pragma unroll 1
    for (int done = 0; done < count(); load(done += kPartialsInFlight)) {
      unrolled<kPartialsInFlight>([&](int i) {
        if (done + i < count()) add(softmax_[i], outputs_[i]);
      });
    }
  }

 private:
  __device__ int count() const { return first_.count + last_.count; }

  __device__ void load(int done) {
    if (done >= count()) return;
    unrolled<kPartialsInFlight>([&](int i) {
      const int own = min(done + i, count() - 1);
      const int64_t index = own + (own < first_.count ? first_.first : last_.first - first_.count);
      softmax_[i] = job_.partial_softmax[index];
      outputs_[i] = job_.partial_outputs[index * Dim + channel_];
    });
  }

  const AttendJob& job_;
  Partials first_, last_;
  int channel_;
  Softmax softmax_[kPartialsInFlight];
  float outputs_[kPartialsInFlight] = {};
};

/// Each block leaves its share of a query's partials in the first of them.
template <int Dim>
__global__ void __launch_bounds__(kMaxThreads)
    premerge_kernel(const __grid_constant__ AttendJobs jobs) {
  __shared__ float4 row_outputs[kMaxThreads];
  launch_dependents();
  const AttendJob& job = jobs.packed;
  const Partials all =
      QueryPartials(jobs, static_cast<int>(blockIdx.x), static_cast<int>(blockIdx.y)).packed;
  await_prior_grid();
  if (all.count <= kPremergedPartials) return;
  const Partials own{all.first + blockIdx.z, all.count - static_cast<int>(blockIdx.z)};
  const BlockMerge<Dim> merged(job, own, kPremergedPartials, row_outputs);
  if (thread_index() == 0) job.partial_softmax[own.first] = merged.softmax;
  if (thread_index() < Dim) job.partial_outputs[own.first * Dim + thread_index()] = merged.output;
}

template <int Dim>
__global__ void __launch_bounds__(kMaxThreads)
    merge_kernel(const __grid_constant__ AttendJobs jobs, int max_partials) {
  __shared__ float4 row_outputs[kMaxThreads];
  const AttendJob& job = jobs.packed;
  const SideJob& side = Dim == kLatentDim ? job.sides.key : job.sides.value;
  const auto row = static_cast<int>(blockIdx.x);
  const auto head = static_cast<int>(blockIdx.y);
  const int kv_head = job.by_group.quotient(head);
  const auto channel = static_cast<int>(threadIdx.x % Dim);
  const int real_channel = min(channel, side.channels - 1);
  const ChannelDecoder decoder(side, kv_head, real_channel);
  const bool is_trellis = side.folded.block > 0;
  const int group = (side.table_head(kv_head) * side.channels + real_channel) / kGradedGroup;
  const float gain = is_trellis ? side.folded.groups[group].gain : 1;
  const float sink = job.sinks == nullptr ? 0 : job.sinks[head];
  const QueryPartials all(jobs, row, head);

  await_prior_grid();
  ExactMerge<Dim> exact(jobs.exact, all.exact, channel);
  const BlockMerge<Dim> merged(job, {all.packed.first, min(all.packed.count, max_partials)}, 1,
                               row_outputs);
  const float offset = merged.softmax.sum_offset;
  auto* shared = reinterpret_cast<float*>(row_outputs);
  __syncthreads();
  if (thread_index() < Dim)
    shared[side.order.channel_at(channel)] = merged.output + (is_trellis ? 0 : offset);
  __syncthreads();
  float output = decoder.folds.into_output(shared[channel] * decoder.step * gain, shared) +
                 offset * decoder.mean;
  if (thread_index() >= side.channels) return;

  Softmax softmax = merged.softmax;
  const auto add = [&](const Softmax& other, float its_output) {
    output *= softmax.rescale_to(fmaxf(softmax.row_max, other.row_max));
    output = fmaf(its_output, softmax.merge(other), output);
  };
  exact.for_each(add);
  if (job.sinks != nullptr) add({sink * kLog2OfE, 1}, 0);
  job.outputs.set(head, row, channel, output * softmax.normalizer());
}

template <int Dim = 64>
cudaError_t launch_at_size(const AttendJobs& jobs, cudaStream_t stream) {
  const AttendJob& job = jobs.packed;
  if constexpr (Dim < kLatentDim) {
    if (job.mixed().dim > Dim) return launch_at_size<2 * Dim>(jobs, stream);
  }
  const auto threads_for = [&](int partials) {
    const int fours_of_rows = ceil_div(partials, 4 * kPartialsInFlight);
    return std::min({fours_of_rows, kWarp / 4, kMaxThreads / Dim}) * Dim;
  };
  const int partials = ceil_div(job.workers, ceil_div(job.rows, job.run_length));
  const Grid queries{.x = job.rows, .y = job.queries.extent.heads, .overlaps = true};
  if (partials * Dim < kManyNumbers)
    return launch(merge_kernel<Dim>, queries, threads_for(partials), stream, jobs, job.workers);
  Grid shares = queries;
  shares.z = kPremergedPartials;
  const cudaError_t status =
      launch(premerge_kernel<Dim>, shares, threads_for(ceil_div(partials, kPremergedPartials)),
             stream, jobs);
  return status != cudaSuccess ? status
                               : launch(merge_kernel<Dim>, queries, threads_for(kPremergedPartials),
                                        stream, jobs, kPremergedPartials);
}

}  // namespace

cudaError_t launch_merge(const AttendJobs& jobs, cudaStream_t stream) {
  return launch_at_size(jobs, stream);
}

}  // namespace kvlens::gpu
