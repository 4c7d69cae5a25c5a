// The kernels before and after the stream; see job.cuh. Each has a block for a query and a thread
// for a channel. Their time is nearly all latency, so they load early and in few rounds.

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

__device__ bool is_centred(const DeviceCodec& codec) {
  return codec.format.transforms.of<Centre>().mean != kNoTable;
}

/// What decoding one channel takes besides its code: x = T⁻¹ (step · level) + mean.
struct ChannelDecoder {
  __device__ ChannelDecoder(const HeadFormat& at, int channel) : folds(at, channel) {
    const TableOffset means = at.format.transforms.of<Centre>().mean;
    if (means != kNoTable) mean = at.of_head(means)[channel];
    if (at.format.step != kNoTable) step = at.of_head(at.format.step)[channel];
  }

  Folds folds;
  float mean = 0;
  float step = 1;  ///< a static scale
};

__device__ void count_tiles(const AttendJob& job) {
  int before = 0;
  for (int first = 0; first <= job.sequences; first += kWarp) {
    const int sequence = first + lane_index();
    const TokenRange visible =
        sequence < job.sequences ? job.table.visible(sequence, job.spec) : TokenRange();
    const int tiles = ceil_div(static_cast<int>(visible.end), kPageUnit) -
                      static_cast<int>(visible.begin) / kPageUnit;
    int through = tiles;
    for (int stride = 1; stride < kWarp; stride *= 2) {
      const int earlier = __shfl_sync(kFullMask, through, lane_index() - stride);
      if (lane_index() >= stride) through += earlier;
    }
    if (sequence <= job.sequences) job.first_tiles[sequence] = before + through - tiles;
    before += __shfl_sync(kFullMask, through, kWarp - 1);
  }
}

/// Stores each thread's number in 16 bits, with the largest at 1 to 2. Returns the factor that
/// takes their products to logits.
__device__ float store_scaled(const AttendJob& job, float x, uint32_t* pairs, float* shared) {
  float largest = reduce_lanes(fabsf(x), kWarp, Max());
  shuffle_block(largest, 0, shared);
  for (int first = 0; first < job.dim; first += kWarp) largest = fmaxf(largest, shared[first]);
  const float scale = fmaxf(float_from_bits(bits_of(largest) & kExponentBits), 0x1p-100F);
  reinterpret_cast<uint16_t*>(pairs)[thread_index()] = to_16_bits(x / scale, job.query_type);
  return scale * job.spec.scale * kLog2OfE;
}

/// Folds all of decoding that is the same for every key into the query; see folds.cuh.
__global__ void prepare_kernel(const __grid_constant__ AttendJob job) {
  __shared__ float shared[kMaxAttendDim];
  launch_dependents();
  if (blockIdx.x == 0) {
    if (thread_index() < kWarp) count_tiles(job);
    return;
  }
  const auto heads = static_cast<unsigned>(job.queries.extent.heads);
  const auto head = static_cast<int>((blockIdx.x - 1) % heads);
  const auto sequence = static_cast<int>((blockIdx.x - 1) / heads);
  const int channel = thread_index();
  const ChannelDecoder decoder({job.codecs.key.format, job.codecs.key.tables, head / job.group},
                               channel);
  const float query =
      channel < job.queries.extent.dim ? job.queries.at(head, sequence, channel) : 0;

  uint32_t* pairs = job.prepared_queries + job.query_index(sequence, head) * job.dim;
  QueryScales scales{};
  if (is_centred(job.codecs.key)) {
    // For each RoPE pair, q · RoPE(θ) μ = (qx μx + qy μy) cos θ + (qy μx − qx μy) sin θ.
    const int first = channel / 2;
    const int twin = first + job.dim / 2;
    const float x = shuffle_block(query, first, shared);
    const float y = shared[twin];
    const float mean_x = shuffle_block(decoder.mean, first, shared);
    const float mean_y = shared[twin];
    const float term = channel % 2 == 0 ? x * mean_x + y * mean_y : y * mean_x - x * mean_y;
    scales.on_mean = store_scaled(job, term, pairs + job.dim / 2, shared);
  }
  const float folded = decoder.folds.into_query(query, shared) * decoder.step;
  scales.on_codes = store_scaled(
      job, shuffle_block(folded, job.orders.key.channel_at(channel), shared), pairs, shared);
  if (channel == 0) job.query_scales[job.query_index(sequence, head)] = scales;
}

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
        quads[i] = outputs[index * (job.dim / 4)];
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

/// Where the partials of a block's query lie.
struct Partials {
  __device__ Partials(const AttendJob& job, int sequence, int head) {
    const int begin = job.first_tiles[sequence];
    const int end = job.first_tiles[sequence + 1];
    const int tiles = max(job.tiles_per_worker(), 1);
    first = job.partial_index(head, begin / tiles, sequence);
    count = begin < end ? (end - 1) / tiles + 1 - begin / tiles : 0;
  }

  int64_t first;
  int count;
};

/// Every `stride`th of `count` partials as one, which up to 32 rows of threads take in turns. The
/// first `job.dim` threads each get a channel of its output.
struct BlockMerge {
  __device__ BlockMerge(const AttendJob& job, int64_t first, int count, int stride,
                        float4* row_outputs) {
    __shared__ float4 row_memory[kWarp];  // as a shared variable can have no initializer
    static_assert(sizeof(Softmax) == sizeof(float4));
    auto* row_softmax = reinterpret_cast<Softmax*>(row_memory);
    const int quads = job.dim / 4;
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
    for (int other = 0; other < rows && thread_index() < job.dim; ++other) {
      output = fmaf(shared[other * job.dim + thread_index()], __shfl_sync(kFullMask, weight, other),
                    output);
    }
  }

  Softmax softmax;
  float output = 0;
};

/// Each block leaves its share of a query's partials in the first of them.
__global__ void __launch_bounds__(kMaxThreads)
    premerge_kernel(const __grid_constant__ AttendJob job) {
  __shared__ float4 row_outputs[kMaxThreads];
  launch_dependents();
  await_prior_grid();
  const Partials all(job, static_cast<int>(blockIdx.z), static_cast<int>(blockIdx.y));
  if (all.count <= kPremergedPartials) return;
  const int64_t first = all.first + blockIdx.x;
  const BlockMerge merged(job, first, all.count - static_cast<int>(blockIdx.x), kPremergedPartials,
                          row_outputs);
  if (thread_index() == 0) job.partial_softmax[first] = merged.softmax;
  if (thread_index() < job.dim)
    job.partial_outputs[first * job.dim + thread_index()] = merged.output;
}

__global__ void __launch_bounds__(kMaxThreads)
    merge_kernel(const __grid_constant__ AttendJob job, int max_partials) {
  __shared__ float4 row_outputs[kMaxThreads];
  const auto heads = static_cast<unsigned>(job.queries.extent.heads);
  const auto head = static_cast<int>(blockIdx.x % heads);
  const auto sequence = static_cast<int>(blockIdx.x / heads);
  const int channel = thread_index() % job.dim;
  const ChannelDecoder decoder({job.codecs.value.format, job.codecs.value.tables, head / job.group},
                               channel);

  await_prior_grid();
  const Partials all(job, sequence, head);
  const BlockMerge merged(job, all.first, min(all.count, max_partials), 1, row_outputs);
  const float normalizer = merged.softmax.normalizer();
  const float offset = merged.softmax.sum_offset * normalizer;
  const float level = merged.output * normalizer + (is_centred(job.codecs.value) ? 0 : offset);
  auto* shared = reinterpret_cast<float*>(row_outputs);
  __syncthreads();
  if (thread_index() < job.dim) shared[job.orders.value.channel_at(channel)] = level;
  __syncthreads();

  const float output =
      decoder.folds.into_output(shared[channel] * decoder.step, shared) + offset * decoder.mean;
  if (thread_index() < job.outputs.extent.dim) job.outputs.set(head, sequence, channel, output);
}

}  // namespace

cudaError_t launch_prepare(const AttendJob& job, cudaStream_t stream) {
  return launch(prepare_kernel, {job.queries.extent.heads * job.sequences + 1}, job.dim, stream,
                job);
}

cudaError_t launch_merge(const AttendJob& job, cudaStream_t stream) {
  const auto threads_for = [&](int partials) {
    const int fours_of_rows = ceil_div(partials, 4 * kPartialsInFlight);
    return std::min({fours_of_rows, kWarp / 4, kMaxThreads / job.dim}) * job.dim;
  };
  const int64_t heads = job.queries.extent.heads;
  const int partials = ceil_div(job.workers, job.sequences);
  const Grid queries{.x = heads * job.sequences, .overlaps = true};
  if (partials * job.dim < kManyNumbers)
    return launch(merge_kernel, queries, threads_for(partials), stream, job, job.workers);
  const cudaError_t status = launch(
      premerge_kernel, {.x = kPremergedPartials, .y = heads, .z = job.sequences, .overlaps = true},
      threads_for(ceil_div(partials, kPremergedPartials)), stream, job);
  return status != cudaSuccess ? status
                               : launch(merge_kernel, queries, threads_for(kPremergedPartials),
                                        stream, job, kPremergedPartials);
}

}  // namespace kvlens::gpu
