// The kernels before and after the stream; see job.cuh. Each has a block for a query and a thread
// for a channel. They are all waiting, so they load early and in as few rounds as they can.

#include <algorithm>

#include "gpu/kernels/attend/job.cuh"

namespace kvlens::gpu {
namespace {

constexpr int kMostMergeThreads = 1024;
constexpr int kPartialsInFlight = 8;

/// One channel's part in a codec's transforms.
class ChannelTransform {
 public:
  __device__ ChannelTransform(const DeviceCodec& codec, int kv_head, int channel)
      : part_(codec.format.parts[0]), channel_(channel) {
    const HeadFormat at{codec.format, codec.tables, kv_head};
    const auto number = [&](TableOffset table, float otherwise) {
      return table == kNoTable ? otherwise : at.of_head(table)[channel];
    };
    mean = number(at.format.mean, 0);
    step = number(at.format.step, 1);
    scale = number(at.format.channel_scale, 1) *
            (at.format.signs == kNoTable ? 1 : at.tables[at.format.signs + channel]);
  }

  /// The rotation that decoding applies, which is its own transpose. The whole block must call it.
  __device__ float rotated(float x, float* shared) const {
    for (int stride = 1; stride < part_.format.rotation_block; stride *= 2) {
      float other = __shfl_xor_sync(kWholeWarp, x, stride % kWarp);
      if (stride >= kWarp) other = exchanged(x, channel_ ^ stride, shared);
      x = (channel_ & stride) != 0 ? other - x : other + x;
    }
    return x * part_.inverse_gain;
  }

  /// What the thread of another channel holds.
  __device__ static float exchanged(float x, int channel, float* shared) {
    __syncthreads();
    shared[thread_index()] = x;
    __syncthreads();
    return shared[channel];
  }

  float mean;
  float step;   ///< static; applies before the rotation when decoding
  float scale;  ///< with the sign; applies after it

 private:
  const Part& part_;
  int channel_;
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
      const int earlier = __shfl_sync(kWholeWarp, through, lane_index() - stride);
      if (lane_index() >= stride) through += earlier;
    }
    if (sequence <= job.sequences) job.first_tiles[sequence] = before + through - tiles;
    before += __shfl_sync(kWholeWarp, through, kWarp - 1);
  }
}

/// Stores each thread's number in 16 bits, with the largest at 1 to 2. Returns the factor that
/// takes their products to logits.
__device__ float store_scaled(const AttendJob& job, float x, uint32_t* pairs, float* shared) {
  float largest = reduce_lanes(fabsf(x), kWarp, Larger());
  ChannelTransform::exchanged(largest, 0, shared);
  for (int first = 0; first < job.dim; first += kWarp) largest = fmaxf(largest, shared[first]);
  const float scale = fmaxf(float_from_bits(bits_of(largest) & kExponentBits), 0x1p-100F);
  reinterpret_cast<uint16_t*>(pairs)[thread_index()] = to_16_bits(x / scale, job.query_type);
  return scale * job.spec.scale * kLog2OfE;
}

/// Instead of decoding each key, this applies the transpose of that to the query.
__global__ void prepare_kernel(const __grid_constant__ AttendJob job) {
  __shared__ float shared[kMaxAttendDim];
  release_successor();
  if (blockIdx.x == 0) {
    if (thread_index() < kWarp) count_tiles(job);
    return;
  }
  const auto heads = static_cast<unsigned>(job.queries.extent.heads);
  const auto head = static_cast<int>((blockIdx.x - 1) % heads);
  const auto sequence = static_cast<int>((blockIdx.x - 1) / heads);
  const int channel = thread_index();
  const ChannelTransform transform(job.codecs.key, head / job.group, channel);
  const float query =
      channel < job.queries.extent.dim ? job.queries.at(head, sequence, channel) : 0;

  uint32_t* pairs = job.prepared_queries + job.query_index(sequence, head) * job.dim;
  QueryScales scales{};
  if (job.codecs.key.format.mean != kNoTable) {
    // The query meets the mean, as RoPE turns it, in a cosine and a sine for each frequency.
    const int first = channel / 2;
    const int twin = first + job.dim / 2;
    const float x = transform.exchanged(query, first, shared);
    const float y = shared[twin];
    const float mean_x = transform.exchanged(transform.mean, first, shared);
    const float mean_y = shared[twin];
    const float term = channel % 2 == 0 ? x * mean_x + y * mean_y : y * mean_x - x * mean_y;
    scales.on_mean = store_scaled(job, term, pairs + job.dim / 2, shared);
  }
  const float turned = transform.rotated(query * transform.scale, shared) * transform.step;
  scales.direct = store_scaled(
      job, transform.exchanged(turned, job.orders.key.channel_at(channel), shared), pairs, shared);
  if (channel == 0) job.query_scales[job.query_index(sequence, head)] = scales;
}

/// One channel of a softmax over some of a sequence.
struct Share {
  PartialSums sums{-0x1p100F, 0, 0};
  float output = 0;

  __device__ void add(Share other) {
    const float top = fmaxf(sums.top, other.sums.top);
    const float own = quick_exp2(sums.top - top);
    const float theirs = quick_exp2(other.sums.top - top);
    *this = {{top, sums.total * own + other.sums.total * theirs,
              sums.offset * own + other.sums.offset * theirs},
             output * own + other.output * theirs};
  }
};

/// A long sequence has many partials, so the block has several rows of threads, which take turns.
__global__ void __launch_bounds__(kMostMergeThreads)
    merge_kernel(const __grid_constant__ AttendJob job) {
  __shared__ float shared[kMostMergeThreads];
  __shared__ PartialSums row_sums[kMostMergeThreads / kWarp];
  const auto heads = static_cast<unsigned>(job.queries.extent.heads);
  const auto head = static_cast<int>(blockIdx.x % heads);
  const auto sequence = static_cast<int>(blockIdx.x / heads);
  const int rows = static_cast<int>(blockDim.x) / job.dim;
  const int row = thread_index() / job.dim;
  const int channel = thread_index() % job.dim;
  const ChannelTransform transform(job.codecs.value, head / job.group, channel);

  await_predecessor();
  const int begin = job.first_tiles[sequence];
  const int end = job.first_tiles[sequence + 1];
  const int tiles = max(job.tiles_per_worker(), 1);
  const int count = begin < end ? (end - 1) / tiles + 1 - begin / tiles : 0;
  const int64_t first = job.partial_index(head, begin / tiles, sequence);
  Share sum;
  for (int i = row; i < count; i += rows * kPartialsInFlight) {
    Share shares[kPartialsInFlight];
    unrolled<kPartialsInFlight>([&](int j) {
      const int64_t index = first + i + j * rows;
      if (i + j * rows < count)
        shares[j] = {job.partial_sums[index], job.partial_outputs[index * job.dim + channel]};
    });
    unrolled<kPartialsInFlight>([&](int j) { sum.add(shares[j]); });
  }
  shared[row * job.dim + job.orders.value.channel_at(channel)] = sum.output;
  if (channel == 0) row_sums[row] = sum.sums;
  __syncthreads();
  sum = {};
  for (int other = 0; other < rows; ++other)
    sum.add({row_sums[other], shared[other * job.dim + channel]});

  const float inverse = count > 0 ? 1 / sum.sums.total : 0;
  const bool is_centred = job.codecs.value.format.mean != kNoTable;
  const float level = (sum.output + (is_centred ? 0 : sum.sums.offset)) * inverse;
  const float output = transform.rotated(level * transform.step, shared) * transform.scale +
                       sum.sums.offset * inverse * transform.mean;
  if (row == 0 && channel < job.outputs.extent.dim)
    job.outputs.set(head, sequence, channel, output);
}

}  // namespace

cudaError_t launch_prepare(const AttendJob& job, cudaStream_t stream) {
  return launch(prepare_kernel, {job.queries.extent.heads * job.sequences + 1}, job.dim, stream,
                job);
}

cudaError_t launch_merge(const AttendJob& job, cudaStream_t stream) {
  const int rows =
      std::clamp(job.workers / job.sequences / kPartialsInFlight, 1, kMostMergeThreads / job.dim);
  return launch(merge_kernel, {.x = job.queries.extent.heads * job.sequences, .overlaps = true},
                rows * job.dim, stream, job);
}

}  // namespace kvlens::gpu
