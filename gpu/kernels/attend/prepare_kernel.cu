// The kernel before the stream; see job.cuh. It has a block for a query and a thread for a channel.

#include "gpu/kernels/attend/folds.cuh"
#include "gpu/kernels/attend/job.cuh"

namespace kvlens::gpu {
namespace {

/// Writes what one row reads of a segment, and its span. Returns the span's tiles.
__device__ int find_span(const AttendJob& job, int index) {
  const int row = index / job.segments;
  const Segment segment = job.segments == 1 ? Segment::packed
                          : index % 2 == 0  ? Segment::first
                                            : Segment::last;
  const QueryRun run = job.batch.run_of(row, job.run_length);
  if (run.count == 0) return 0;
  const TokenRange own = job.reading.of(segment, run.first_position + row - run.first_row);
  job.reads[index] = {static_cast<int>(own.begin), static_cast<int>(own.end)};
  if (run.first_row != row) return 0;

  const bool is_alone = run.count == 1;
  const TokenRange any = is_alone ? own : job.reading.of(segment, run);
  const TokenRange last =
      is_alone ? own : job.reading.of(segment, run.first_position + run.count - 1);
  const Span span{run.sequence,
                  run.count,
                  static_cast<int>(any.begin),
                  static_cast<int>(any.end),
                  static_cast<int>(last.size() > 0 ? last.begin : own.end),
                  static_cast<int>(own.end)};
  job.spans[index] = span;
  return any.size() > 0 ? ceil_div(span.end, job.tile_tokens) - span.begin / job.tile_tokens : 0;
}

__device__ int count_tiles(const AttendJob& job) {
  int before = 0;
  for (int first = 0; first <= job.span_count(); first += kWarp) {
    const int span = first + lane_index();
    const int tiles = span < job.span_count() ? find_span(job, span) : 0;
    int through = tiles;
    for (int stride = 1; stride < kWarp; stride *= 2) {
      const int earlier = __shfl_sync(kFullMask, through, lane_index() - stride);
      if (lane_index() >= stride) through += earlier;
    }
    if (span <= job.span_count()) job.first_tiles[span] = before + through - tiles;
    before += __shfl_sync(kFullMask, through, kWarp - 1);
  }
  return before;
}

/// A warp counts the tiles of each job. Exact ones are not fetched ahead, and take twice as long.
__device__ void share_out(const AttendJobs& jobs, float* shared) {
  auto* tiles = reinterpret_cast<int*>(shared);
  if (const int warp = warp_index(); warp < 2) {
    const AttendJob& job = warp == 0 ? jobs.packed : jobs.exact;
    const int count = job.segments > 0 ? count_tiles(job) : 0;
    if (lane_index() == 0) tiles[warp] = count;
  }
  __syncthreads();
  if (thread_index() > 0) return;
  const int workers = jobs.packed.workers;
  const int packed = max(ceil_div(tiles[0] + 2 * tiles[1], workers), 1);
  *jobs.packed.shares = {tiles[0], packed};
  if (jobs.exact.segments == 0) return;
  const int left = max(workers - ceil_div(tiles[0], packed), 1);
  *jobs.exact.shares = {tiles[1], max(ceil_div(tiles[1], left), 1)};
}

/// A power of two that takes the largest of the first `dim` threads' numbers to between 1 and 2.
__device__ float common_scale(float x, int dim, float* shared) {
  float largest = reduce_lanes(fabsf(x), kWarp, Max());
  shuffle_block(largest, 0, shared);
  for (int first = 0; first < dim; first += kWarp) largest = fmaxf(largest, shared[first]);
  return fmaxf(float_from_bits(bits_of(largest) & kExponentBits), 0x1p-100F);
}

/// Folds all of decoding that is the same for every key into the query; see folds.cuh. The grid is
/// [1 + rows, heads, sides], and its first block shares out the tiles.
__global__ void prepare_kernel(const __grid_constant__ AttendJobs jobs) {
  __shared__ float shared[kMaxAttendDim];
  launch_dependents();
  if (blockIdx.x == 0) {
    if (blockIdx.y + blockIdx.z == 0) share_out(jobs, shared);
    return;
  }
  const AttendJob& job = jobs.packed;
  const Side which = blockIdx.z == 0 ? Side::key : Side::value;
  const SideJob& side = which == Side::key ? job.sides.key : job.sides.value;
  const auto head = static_cast<int>(blockIdx.y);
  const auto row = static_cast<int>(blockIdx.x - 1);
  const int channel = thread_index() & (side.dim - 1);
  const int first = which == Side::key ? 0 : job.sides.key.channels;
  const auto save = [&](const SideJob& to, float x, float scale) {
    if (thread_index() >= side.dim) return;
    uint32_t* words = to.prepared_queries + job.query_index(row, head) * side.dim;
    if (to.query_type == DType::float32) {
      words[channel] = bits_of(x / scale);
    } else {
      reinterpret_cast<uint16_t*>(words)[channel] = to_16_bits(x / scale, to.query_type);
    }
    if (channel == 0)
      to.query_scales[job.query_index(row, head)] = scale * job.reading.spec.scale * kLog2OfE;
  };

  const float plain = channel < side.channels ? job.queries.at(head, row, first + channel) : 0;
  if (side.query_type == DType::float32) {
    const int order = side.folded.order[channel];
    const float scale = common_scale(plain, side.dim, shared);
    save(side, shuffle_block(plain, order, shared), scale);
  } else {
    const ChannelDecoder decoder(side, job.by_group.quotient(head),
                                 min(channel, side.channels - 1));
    float x = decoder.folds.into_query(plain, shared) * decoder.step;
    x = shuffle_block(x, side.order.channel_at(channel), shared);
    save(side, x, common_scale(x, side.dim, shared));
  }
  if (jobs.exact.segments == 0) return;
  save(which == Side::key ? jobs.exact.sides.key : jobs.exact.sides.value, plain,
       common_scale(plain, side.dim, shared));
}

}  // namespace

cudaError_t launch_prepare(const AttendJobs& jobs, cudaStream_t stream) {
  const AttendJob& job = jobs.packed;
  return launch(prepare_kernel, {job.rows + 1, job.queries.extent.heads, job.is_latent ? 2 : 1},
                job.sides.key.dim, stream, jobs);
}

}  // namespace kvlens::gpu
