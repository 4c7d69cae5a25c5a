// The kernels after the stream; see job.cuh. A query has one warp, or several if it has many
// partials. Their time is nearly all latency, so they load early and in few rounds.

#include <algorithm>
#include <bit>
#include <new>

#include "gpu/kernels/attend/folds.cuh"
#include "gpu/kernels/attend/job.cuh"

namespace kvlens::gpu {
namespace {

/// One block cannot read a head's partials quickly once they hold this many numbers, as with one
/// sequence on one KV head. They are then merged first, to a few.
constexpr int kManyNumbers = 96 * 1024;
constexpr int kPremergedPartials = 32;
constexpr int kFewestWarps = 4;
template <int Dim>
constexpr int kMostWarps = Dim <= 128 ? 32 : 16;

/// The partials that a warp loads at once.
template <int Dim>
constexpr int kInFlight = Dim <= 128 ? 8 : 4;

/// Some of a query's partials in one pool.
struct Partials {
  const AttendJob& job;
  int64_t first;
  int count;
  int stride = 1;
};

/// A query, and this warp's place among those that merge it. The grid is [rows, groups of heads].
struct Post {
  __device__ Post(const AttendJob& job, int log_warps)
      : warps(1 << log_warps),
        part(warp_index() & (warps - 1)),
        query(warp_index() >> log_warps),
        row(static_cast<int>(blockIdx.x)),
        head(static_cast<int>(blockIdx.y * (blockDim.x / kWarp >> log_warps)) + query),
        is_real(head < job.queries.extent.heads),
        kv_head(is_real ? job.by_group.quotient(head) : 0),
        first_row(job.run_length == 1 ? row : job.batch.run_of(row, job.run_length).first_row) {}

  /// The stream lets this kernel start only once the work has been shared out.
  __device__ Partials partials(const AttendJob& job) const {
    const auto share = static_cast<uint32_t>(job.shares->per_worker);
    const uint32_t begin = job.run_starts[first_row] + job.start_cost;
    const uint32_t end = job.run_starts[first_row + 1];
    const auto worker = static_cast<int>(begin / share);
    const int column = (row - first_row - kv_head) * job.group + head;
    return {job, job.partial_index(kv_head, column, worker, first_row),
            is_real && begin < end ? static_cast<int>((end - 1) / share) + 1 - worker : 0};
  }

  int warps, part;
  int query;  ///< within the block
  int row, head;
  bool is_real;
  int kv_head, first_row;
};

/// Where the numbers that a lane loads of a partial belong.
template <int Dim>
struct Places {
  __device__ __forceinline__ explicit Places(ChannelOrder order = {}) {
    unrolled<Dim / kWarp>([&](int i) { of[i] = order.channel_at(Dim / kWarp * lane_index() + i); });
  }

  int of[Dim / kWarp];
};

/// A partial in shared memory, with its channels in order.
template <int Dim>
struct Slot {
  Softmax softmax;
  float outputs[Dim];

  __device__ static Slot& of(int index) { return reinterpret_cast<Slot*>(dynamic_shared())[index]; }
};

/// The softmax of all lanes, each of which has its own. Returns the factor for this lane's output.
__device__ __forceinline__ float merge_lanes(Softmax own, int lanes, Softmax& all) {
  const float weight = own.rescale_to(fmaxf(all.row_max, reduce_lanes(own.row_max, lanes, Max())));
  all.rescale_to(own.row_max);
  all.sum_exp += reduce_lanes(own.sum_exp, lanes, Plus());
  all.sum_offset += reduce_lanes(own.sum_offset, lanes, Plus());
  return weight;
}

/// Merges a warp's share of some partials. The `warps` take turns with `kInFlight` each.
template <int Dim>
__device__ __forceinline__ void merge_share(Partials partials, int part, int warps,
                                            const Places<Dim>& places, Slot<Dim>& to) {
  constexpr int kOwn = Dim / kWarp;
  constexpr int kCount = kInFlight<Dim>;
  const Softmax* states = partials.job.partial_softmax + partials.first;
  const float* outputs = partials.job.partial_outputs + partials.first * Dim + kOwn * lane_index();
  Softmax softmax;
  float sums[kOwn] = {};
#pragma unroll 1
  for (int first = part * kCount; first < partials.count; first += warps * kCount) {
    const int own = first + lane_index() % kCount;
    const Softmax state = own < partials.count ? states[own * partials.stride] : Softmax();
    uint32_t words[kCount][kOwn];
    unrolled<kCount>([&](int j) {  // past the end, the last again, which then gets no weight
      load_words<kOwn>(outputs + min(first + j, partials.count - 1) * partials.stride * Dim,
                       words[j]);
    });
    const float old_max = softmax.row_max;
    const float weight = merge_lanes(state, kCount, softmax);
    unrolled<kOwn>([&](int i) { sums[i] *= quick_exp2(old_max - softmax.row_max); });
    unrolled<kCount>([&](int j) {
      const float its = __shfl_sync(kFullMask, weight, j);
      unrolled<kOwn>([&](int i) { sums[i] = fmaf(float_from_bits(words[j][i]), its, sums[i]); });
    });
  }
  if (lane_index() == 0) to.softmax = softmax;
  unrolled<kOwn>([&](int i) { to.outputs[places.of[i]] = sums[i]; });
}

/// The slots of a query's warps as one, for its first warp.
template <int Dim>
struct MergedSlots {
  __device__ __forceinline__ explicit MergedSlots(const Post& post) {
    const Slot<Dim>* slots = &Slot<Dim>::of(warp_index());
    const int own = lane_index() % kMostWarps<Dim>;
    const float weight =
        merge_lanes(own < post.warps ? slots[own].softmax : Softmax(), kMostWarps<Dim>, softmax);
#pragma unroll 4
    for (int j = 0; j < post.warps; ++j) {
      const float its = __shfl_sync(kFullMask, weight, j);
      each_number(output, [&](float& sum, int i) {
        sum = fmaf(slots[j].outputs[own_channel(i)], its, sum);
      });
    }
  }

  Softmax softmax;
  VectorPart<Dim> output = {};
};

/// Each of `kPremergedPartials` teams of warps leaves its share of a query's partials in the first.
template <int Dim>
__global__ void __launch_bounds__(kMostWarps<Dim>* kWarp)
    premerge_kernel(const __grid_constant__ AttendJobs jobs, int log_warps) {
  launch_dependents();
  const AttendJob& job = jobs.packed;
  const Post post(job, log_warps);
  const Partials all = post.partials(job);
  await_prior_grid();
  const auto team = static_cast<int>(blockIdx.z);
  const Partials own{
      job, all.first + team,
      all.count > kPremergedPartials ? ceil_div(all.count - team, kPremergedPartials) : 0,
      kPremergedPartials};
  merge_share(own, post.part, post.warps, Places<Dim>(), Slot<Dim>::of(warp_index()));
  __syncthreads();
  if (post.part > 0 || own.count == 0) return;
  MergedSlots<Dim> merged(post);
  if (lane_index() == 0) job.partial_softmax[own.first] = merged.softmax;
  each_number(merged.output, [&](float number, int i) {
    job.partial_outputs[own.first * Dim + own_channel(i)] = number;
  });
}

/// Room for what only some warps construct.
template <typename Value>
union Optional {
  __device__ Optional() {}  // NOLINT(modernize-use-equals-default): that would be deleted

  Value value;
};

/// Turns a query's merged partials into its output. The constructor loads what that takes.
template <int Dim>
class Finish {
 public:
  __device__ __forceinline__ Finish(const AttendJob& job, const SideJob& side, const Post& post)
      : job_(job),
        side_(side),
        output_(job.outputs.vector(post.head, post.row)),
        decoder_({side.format, side.tables, post.kv_head}),
        sink_(job.sinks == nullptr ? Softmax() : Softmax{job.sinks[post.head] * kLog2OfE, 1}) {
    each_number(steps_, [&](float& step, int i) {
      const int channel =
          side.table_head(post.kv_head) * side.channels + min(own_channel(i), side.channels - 1);
      step = is_trellis() ? side.folded.groups[channel / kGradedGroup].gain : decoder_.step[i];
    });
  }

  __device__ __forceinline__ void write(MergedSlots<Dim> packed, const Slot<Dim>& exact) const {
    Softmax& softmax = packed.softmax;
    const float offset = softmax.sum_offset;
    each_number(packed.output, [&](float& number, int i) {
      number = (number + (is_trellis() ? 0 : offset)) * steps_[i];
    });
    decoder_.folds.into_output(packed.output);

    const float weight =
        softmax.rescale_to(fmaxf(softmax.row_max, fmaxf(exact.softmax.row_max, sink_.row_max)));
    const float exact_weight = softmax.merge(exact.softmax);
    softmax.merge(sink_);
    const float normalizer = softmax.normalizer();
    with_float_type(job_.outputs.dtype, [&](DType type) {
      each_number(packed.output, [&](float number, int i) {
        const int channel = own_channel(i);
        const float sum =
            (number + offset * decoder_.mean[i]) * weight + exact.outputs[channel] * exact_weight;
        if (channel < side_.channels) store_number(output_, type, channel, sum * normalizer);
      });
    });
  }

 private:
  __device__ bool is_trellis() const { return side_.folded.block > 0; }

  const AttendJob& job_;
  const SideJob& side_;
  void* output_;
  ChannelDecoder<Dim> decoder_;
  Softmax sink_;
  VectorPart<Dim> steps_;
};

template <int Dim>
__global__ void __launch_bounds__(kMostWarps<Dim>* kWarp)
    merge_kernel(const __grid_constant__ AttendJobs jobs, int log_warps, int max_partials) {
  const AttendJob& job = jobs.packed;
  const SideJob& side = Dim == kLatentDim ? job.sides.key : job.sides.value;
  const Post post(job, log_warps);
  Partials packed = post.partials(job);
  packed.count = min(packed.count, max_partials);
  const Places<Dim> places(side.order);
  // The last warp has the fewest of the packed partials.
  const bool takes_exact = post.part == post.warps - 1;
  const Partials exact = takes_exact ? post.partials(jobs.exact) : Partials{jobs.exact, 0, 0};
  const bool finishes = post.part == 0 && post.is_real;
  Optional<Finish<Dim>> finish;
  if (finishes) new (&finish.value) Finish<Dim>(job, side, post);

  await_prior_grid();
  merge_share(packed, post.part, post.warps, places, Slot<Dim>::of(warp_index()));
  Slot<Dim>& kept = Slot<Dim>::of(static_cast<int>(blockDim.x) / kWarp + post.query);
  if (takes_exact) merge_share(exact, 0, 1, Places<Dim>(), kept);
  __syncthreads();
  if (finishes) finish.value.write(MergedSlots<Dim>(post), kept);
}

/// `partials` is how many a query usually has.
template <int Dim, typename Kernel, typename... Arguments>
cudaError_t launch_teams(Kernel kernel, const AttendJobs& jobs, int partials, int teams,
                         cudaStream_t stream, Arguments... arguments) {
  const auto needed = static_cast<uint32_t>(ceil_div(partials, kInFlight<Dim>));
  const int per_query = std::min(static_cast<int>(std::bit_ceil(needed)), kMostWarps<Dim>);
  const int warps = std::max(per_query, kFewestWarps);
  return launch(kernel,
                {.x = jobs.packed.rows,
                 .y = ceil_div<int64_t>(jobs.packed.queries.extent.heads * per_query, warps),
                 .z = teams,
                 .shared_bytes = sizeof(Slot<Dim>) * (warps + warps / per_query),
                 .overlaps = true},
                warps * kWarp, stream, jobs, std::countr_zero(static_cast<uint32_t>(per_query)),
                arguments...);
}

template <int Dim>
cudaError_t launch_at_size(const AttendJobs& jobs, cudaStream_t stream) {
  const AttendJob& job = jobs.packed;
  const int partials = ceil_div(job.workers, ceil_div(job.rows, job.run_length));
  if (partials * Dim < kManyNumbers)
    return launch_teams<Dim>(merge_kernel<Dim>, jobs, partials, 1, stream, job.workers);
  const cudaError_t status =
      launch_teams<Dim>(premerge_kernel<Dim>, jobs, ceil_div(partials, kPremergedPartials),
                        kPremergedPartials, stream);
  return status != cudaSuccess ? status
                               : launch_teams<Dim>(merge_kernel<Dim>, jobs, kPremergedPartials, 1,
                                                   stream, kPremergedPartials);
}

}  // namespace

cudaError_t launch_merge(const AttendJobs& jobs, cudaStream_t stream) {
  return with_padded_dim(jobs.packed.mixed().dim,
                         [&](auto dim) { return launch_at_size<dim()>(jobs, stream); });
}

}  // namespace kvlens::gpu
