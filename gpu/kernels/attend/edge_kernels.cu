// The kernels before and after the stream; see job.cuh.

#include "core/codec/stages/transforms.h"
#include "gpu/kernels/attend/job.cuh"
#include "gpu/kernels/team.cuh"

namespace kvlens::gpu {
namespace {

using stages::Workspace;

constexpr int kMergeThreads = 256;
constexpr float kLog2OfE = 1.44269504F;

__device__ void count_tiles(const AttendJob& job) {
  int64_t before = 0;
  for (int first = 0; first <= job.sequences; first += kWarp) {
    const int sequence = first + lane_index();
    const TokenRange visible =
        sequence < job.sequences ? job.table.visible(sequence, job.spec) : TokenRange();
    const int64_t tiles = ceil_div<int64_t>(visible.end, kPageUnit) - visible.begin / kPageUnit;
    int64_t through = tiles;
    for (int stride = 1; stride < kWarp; stride *= 2) {
      const int64_t earlier = __shfl_sync(kWholeWarp, through, lane_index() - stride);
      if (lane_index() >= stride) through += earlier;
    }
    if (sequence <= job.sequences) job.first_tiles[sequence] = before + through - tiles;
    before += __shfl_sync(kWholeWarp, through, kWarp - 1);
  }
}

/// Stores `term(i)` in 16 bits, with the largest at 1 to 2, and returns the power of two for that.
template <typename Term>
__device__ float store_scaled(const AttendJob& job, uint32_t* pairs, Term term) {
  const float largest = stages::highest(Team(), job.dim, [&](int i) { return fabsf(term(i)); });
  const float scale = fmaxf(float_from_bits(bits_of(largest) & kExponentBits), 0x1p-100F);
  const float shrink = 1 / scale;
  Team().each(job.dim / 2, [&](int i) {
    const float low = term(2 * i) * shrink;
    const float high = term(2 * i + 1) * shrink;
    pairs[i] = job.query_type == DType::float16 ? pair_of<DType::float16>(low, high)
                                                : pair_of<DType::bfloat16>(low, high);
  });
  return scale * job.spec.scale * kLog2OfE;
}

__device__ void scale_by(const Workspace& at, TableOffset table, float* x) {
  if (table == kNoTable) return;
  Team().each(at.format.dim, [=, factors = at.of_head(table)](int c) { x[c] *= factors[c]; });
}

/// A warp for each query. Instead of decoding each key, it applies the transpose of that to it.
__global__ void prepare_kernel(const __grid_constant__ AttendJob job) {
  if (blockIdx.x == gridDim.x - 1) return count_tiles(job);
  const auto heads = static_cast<unsigned>(job.queries.extent.heads);
  const auto head = static_cast<int>(blockIdx.x % heads);
  const auto sequence = static_cast<int>(blockIdx.x / heads);
  auto* x = reinterpret_cast<float*>(block_memory());
  Team().each(job.dim, [&](int c) {
    x[c] = c < job.queries.extent.dim ? job.queries.at(head, sequence, c) : 0;
  });

  const StagedFormat& format = job.codecs.key.format;
  Workspace at(format, job.codecs.key.tables, x + job.dim);
  at.head = head / job.group;
  uint32_t* pairs = job.prepared_queries + job.query_index(sequence, head) * job.dim;
  QueryScales scales{};
  if (format.mean != kNoTable) {
    // The query meets the mean, as RoPE turns it, in a cosine and a sine for each frequency.
    scales.on_mean =
        store_scaled(job, pairs + job.dim / 2, [&, mean = at.of_head(format.mean)](int i) {
          const int c = i / 2;
          const int twin = c + job.dim / 2;
          return i % 2 == 0 ? x[c] * mean[c] + x[twin] * mean[twin]
                            : x[twin] * mean[c] - x[c] * mean[twin];
        });
  }
  scale_by(at, format.channel_scale, x);
  stages::flip_signs(Team(), at, x);
  stages::rotate(Team(), at, x, true);
  scale_by(at, format.step, x);
  scales.direct = store_scaled(job, pairs, [&](int i) { return x[job.key_channels[i]]; });
  if (lane_index() == 0) job.query_scales[job.query_index(sequence, head)] = scales;
}

/// One warp's end of the merge, on the weighted mean of the levels in `sums`.
__device__ void write_output(const AttendJob& job, int head, int sequence, const float* sums,
                             float offset, float* memory) {
  const StagedFormat& format = job.codecs.value.format;
  Workspace at(format, job.codecs.value.tables, memory);
  at.head = head / job.group;
  const float uniform = format.mean == kNoTable ? offset : 0;
  float* x = at.decoded;
  Team().each(job.dim, [&](int i) { x[job.value_channels[i]] = sums[i] + uniform; });
  scale_by(at, format.step, x);
  stages::transform_back(Team(), at, false);
  Team().each(static_cast<int>(job.outputs.extent.dim), [&](int c) {
    const float mean = format.mean == kNoTable ? 0 : at.of_head(format.mean)[c];
    job.outputs.set(head, sequence, c, x[c] + offset * mean);
  });
}

/// A block for each query.
__global__ void __launch_bounds__(kMergeThreads)
    merge_kernel(const __grid_constant__ AttendJob job) {
  __shared__ float4 rows[kMergeThreads];
  const auto heads = static_cast<unsigned>(job.queries.extent.heads);
  const auto head = static_cast<int>(blockIdx.x % heads);
  const auto sequence = static_cast<int>(blockIdx.x / heads);
  const int64_t begin = job.first_tiles[sequence];
  const int64_t end = job.first_tiles[sequence + 1];
  const int64_t share = job.tiles_per_worker();
  const int first = begin < end ? static_cast<int>(begin / share) : 0;
  const int count = begin < end ? static_cast<int>((end - 1) / share) + 1 - first : 0;
  const int64_t index = job.partial_index(head, first, sequence);
  const PartialSums* partials = job.partial_sums + index;

  float top = -INFINITY;
  for (int i = thread_index(); i < count; i += kMergeThreads) top = fmaxf(top, partials[i].top);
  top = reduce_block<kMergeThreads>(top, Larger());

  const int quads = job.dim / 4;
  const auto* outputs =
      reinterpret_cast<const float4*>(job.partial_outputs) + index * quads + thread_index() % quads;
  float4 sum{};
  float total = 0;
  float offset = 0;
#pragma unroll 8
  for (int i = thread_index() / quads; i < count; i += kMergeThreads / quads) {
    const PartialSums partial = partials[i];
    const float4 output = outputs[int64_t{i} * quads];
    const float weight = quick_exp2(partial.top - top);
    sum = {fmaf(output.x, weight, sum.x), fmaf(output.y, weight, sum.y),
           fmaf(output.z, weight, sum.z), fmaf(output.w, weight, sum.w)};
    total = fmaf(partial.total, weight, total);
    offset = fmaf(partial.offset, weight, offset);
  }
  rows[thread_index()] = sum;
  const bool leads_row = thread_index() % quads == 0;
  total = reduce_block<kMergeThreads>(leads_row ? total : 0, Plus());
  offset = reduce_block<kMergeThreads>(leads_row ? offset : 0, Plus());
  if (thread_index() >= kWarp) return;

  const float inverse = count > 0 ? 1 / total : 0;
  auto* sums = reinterpret_cast<float*>(rows);
  Team().each(job.dim, [&](int i) {
    for (int other = job.dim; other < 4 * kMergeThreads; other += job.dim)
      sums[i] += sums[other + i];
    sums[i] *= inverse;
  });
  write_output(job, head, sequence, sums, offset * inverse,
               reinterpret_cast<float*>(block_memory()));
}

size_t workspace_bytes(const AttendJob& job, Side side) {
  return sizeof(float) * (job.dim + Workspace::size(job.codecs[side].format));
}

}  // namespace

cudaError_t launch_prepare(const AttendJob& job, cudaStream_t stream) {
  return launch(prepare_kernel,
                {.x = job.queries.extent.heads * job.sequences + 1,
                 .shared_bytes = workspace_bytes(job, Side::key)},
                kWarp, stream, job);
}

cudaError_t launch_merge(const AttendJob& job, cudaStream_t stream) {
  return launch(merge_kernel,
                {.x = job.queries.extent.heads * job.sequences,
                 .shared_bytes = workspace_bytes(job, Side::value)},
                kMergeThreads, stream, job);
}

}  // namespace kvlens::gpu
