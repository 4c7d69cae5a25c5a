// The kernel before the stream; see job.cuh. Its first block shares out the work, and in the others
// a warp prepares one query. Each hundred instructions of either delay the stream by 0.3 µs.

#include "gpu/kernels/attend/folds.cuh"
#include "gpu/kernels/attend/job.cuh"

namespace kvlens::gpu {
namespace {

constexpr int kPrepareWarps = 8;
constexpr int kPrepareThreads = kPrepareWarps * kWarp;

/// Writes what a row reads, and its run if it starts one. Returns that run's cost in each pool.
__device__ __forceinline__ int2 describe_row(const AttendJobs& jobs, int row) {
  const AttendJob& job = jobs.packed;
  const QueryRun run = job.batch.run_of(row, job.run_length);
  if (run.count == 0) return {};
  Spans spans = job.reading.spans(run.first_position + row - run.first_row, 1);
  for (const Segment segment : {Segment::first, Segment::packed, Segment::last})
    job.reads_of(row, segment) = {spans[segment].begin, spans[segment].end};
  if (run.first_row != row) return {};
  if (run.count > 1) spans = job.reading.spans(run.first_position, run.count);
  job.runs[row] = {spans, run.sequence, run.count};
  return {job.cost_of(tiles_of(spans.packed, job.tile_tokens)),
          jobs.exact.cost_of(tiles_of(spans.first, kPageUnit) + tiles_of(spans.last, kPageUnit))};
}

/// Of this thread's number and those of the threads before it. It adds the block's to `total`.
__device__ __forceinline__ int sum_through_thread(int own, int& total, int* of_warps) {
  unrolled<5>([&](int i) {
    const int earlier = __shfl_sync(kFullMask, own, lane_index() - (1 << i));
    if (lane_index() >= 1 << i) own += earlier;
  });
  if (lane_index() == kWarp - 1) of_warps[thread_index() / kWarp] = own;
  __syncthreads();
  own += total;
  unrolled<kPrepareWarps>([&](int warp) {
    total += of_warps[warp];
    if (warp < thread_index() / kWarp) own += of_warps[warp];
  });
  return own;
}

__device__ __forceinline__ void share_out(const AttendJobs& jobs) {
  // Each pool's barrier also keeps the other's sums until all have read them.
  __shared__ int of_warps[2][kPrepareWarps];
  int packed = 0;
  int exact = 0;
#pragma unroll 1
  for (int first = 0; first < jobs.packed.rows; first += kPrepareThreads) {
    const int row = first + thread_index();
    const int2 costs = row < jobs.packed.rows ? describe_row(jobs, row) : int2{};
    const int2 ends{sum_through_thread(costs.x, packed, of_warps[0]),
                    sum_through_thread(costs.y, exact, of_warps[1])};
    if (row >= jobs.packed.rows) continue;
    jobs.packed.run_starts[row + 1] = ends.x;
    jobs.exact.run_starts[row + 1] = ends.y;
  }
  if (thread_index() > 1) return;
  // A worker whose stretch is short ends early, but one whose stretch is long delays all.
  const auto workers = static_cast<float>(jobs.packed.workers);
  const float time = static_cast<float>(exact) * jobs.exact.tile_time;
  const float on_exact =
      exact == 0 ? 0 : ceilf(workers * __fdividef(time, time + static_cast<float>(packed)));
  const bool is_exact = thread_index() == 1;
  const auto own =
      static_cast<uint32_t>(fmaxf(is_exact ? fminf(on_exact, workers) : workers - on_exact, 1));
  const uint32_t total = is_exact ? exact : packed;
  (is_exact ? jobs.exact.run_starts : jobs.packed.run_starts)[0] = 0;
  *(is_exact ? jobs.exact.shares : jobs.packed.shares) = {
      static_cast<int>(total), max(static_cast<int>(ceil_div(total, own)), 1)};
}

/// Divides a query by a power of two that takes its largest number to between 1 and 2.
template <int Dim>
__device__ __forceinline__ void save_query(const AttendJob& job, const SideJob& side, int64_t index,
                                           VectorPart<Dim>& x) {
  float largest = 0x1p-100F;
  each_number(x, [&](float number, int) { largest = fmaxf(largest, fabsf(number)); });
  const uint32_t exponent = __reduce_max_sync(kFullMask, bits_of(largest)) & kExponentBits;
  const float factor = float_from_bits(bits_of(0x1p127F) - exponent);
  if (lane_index() == 0)
    side.query_scales[index] = float_from_bits(exponent) * job.reading.spec.scale * kLog2OfE;
  uint32_t* words = side.prepared_queries + index * Dim;
  each_number(x, [&](float number, int i) {
    store_number(words, side.query_type, own_channel(i), number * factor);
  });
}

/// Folds all of decoding that is the same for every key into the query; see folds.cuh. A trellis's
/// stays in float32, as the stream folds it anew for each block of tokens.
template <int Dim, Side Which>
__device__ __forceinline__ void prepare_query(const AttendJobs& jobs, int row, int head) {
  const AttendJob& job = jobs.packed;
  const SideJob& side = Which == Side::key ? job.sides.key : job.sides.value;
  const int first = Which == Side::key ? 0 : job.sides.key.channels;
  const auto load = [&, start = job.queries.vector(head, row)](VectorPart<Dim>& x,
                                                               auto channel_at) {
    with_float_type(job.queries.dtype, [&](DType type) {
      each_number(x, [&](float& number, int i) {
        const int channel = channel_at(own_channel(i));
        number = channel < side.channels ? TensorView{start, type}.at(0, 0, first + channel) : 0;
      });
    });
  };
  VectorPart<Dim> plain;
  VectorPart<Dim> x;
  load(plain, [](int channel) { return channel; });
  if (side.query_type == DType::float32) {
    load(x, [&](int channel) { return side.folded.order[channel]; });
  } else {
    each_number(x, [&](float& number, int i) { number = plain[i]; });
    const ChannelDecoder<Dim> decoder({side.format, side.tables, job.by_group.quotient(head)});
    decoder.folds.into_query(x);
    const int lane = side.order.channel_at(lane_index());
    each_number(x, [&](float& number, int i) {
      number = __shfl_sync(kFullMask, number * decoder.step[i], lane);
    });
  }
  const int64_t index = job.query_index(row, head);
  save_query<Dim>(job, side, index, x);
  const SideJob& exact = Which == Side::key ? jobs.exact.sides.key : jobs.exact.sides.value;
  if (exact.prepared_queries != nullptr) save_query<Dim>(job, exact, index, plain);
}

/// The grid is [1 + rows, groups of heads].
template <int Dim>
__global__ void __launch_bounds__(kPrepareThreads)
    prepare_kernel(const __grid_constant__ AttendJobs jobs) {
  launch_dependents();
  if (blockIdx.x == 0) {
    if (blockIdx.y == 0) share_out(jobs);
    return;
  }
  const auto row = static_cast<int>(blockIdx.x - 1);
  const int head = static_cast<int>(blockIdx.y) * kPrepareWarps + warp_index();
  if (head >= jobs.packed.queries.extent.heads) return;
  prepare_query<Dim, Side::key>(jobs, row, head);
  if constexpr (Dim == kLatentDim) prepare_query<kRopeKeyDim, Side::value>(jobs, row, head);
}

}  // namespace

cudaError_t launch_prepare(const AttendJobs& jobs, cudaStream_t stream) {
  const AttendJob& job = jobs.packed;
  const Grid grid{job.rows + 1, ceil_div<int64_t>(job.queries.extent.heads, kPrepareWarps)};
  return with_padded_dim(job.sides.key.dim, [&](auto dim) {
    return launch(prepare_kernel<dim()>, grid, kPrepareThreads, stream, jobs);
  });
}

}  // namespace kvlens::gpu
