#pragma once

// Attention takes three kernels, as in flash-decoding:
//   prepare  folds the keys' transforms into the queries, and shares out the work. A run of
//            queries costs its tiles of tokens, and a little more for starting on it. The runs lie
//            end to end, and each worker takes an equal stretch, whatever the lengths.
//   stream   attends. A worker is a warp, and leaves one partial result for every run that it met.
//   merge    merges the partials in a fixed order, in two rounds if they are many, and inverts the
//            values' transforms on the output.
//
// There is a job for each pool. The last workers take the exact one.

#include "core/runtime/backend/softmax_state.h"
#include "gpu/kernels/block.cuh"
#include "gpu/kernels/launch.h"

namespace kvlens::gpu {

/// The columns of a tensor core's product. A column is one head of one query.
constexpr int kColumnsPerTile = 8;

constexpr int kLineBytes = 128;
/// Before each warp's ring in shared memory. It is also a gap that unaligned reads may reach into.
constexpr int kBarrierBytes = kLineBytes;

/// With such a gap after it, and in whole lines, as copies into it are then faster.
KVLENS_PORTABLE constexpr int room_for_tile(int bytes) {
  return (bytes + 16 + kLineBytes - 1) & -kLineBytes;
}

using Softmax = SoftmaxState;

/// The order in which a row's levels come out of its codes.
struct ChannelOrder {
  uint32_t among_eight = 0x76543210;  ///< a code's index in each nibble
  bool splits_nibbles = false;        ///< as ggml's blocks do

  __device__ int channel_at(int i) const {
    const auto code = static_cast<int>(i / 8 * 8 + (among_eight >> i % 8 * 4 & 7));
    const int within = code % kGgmlBlock;
    return splits_nibbles ? code - within + within / 2 + within % 2 * 16 : code;
  }
};

/// Divides small numbers in two instructions, where `/` takes 25.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int value)
      : value_(value), factor_(static_cast<uint32_t>(ceil_div<int64_t>(int64_t{1} << 31, value))) {}

  /// Exact while number · divisor is below 2^31.
  __device__ int quotient(int number) const {
    return static_cast<int>(uint64_t{static_cast<uint32_t>(number)} * factor_ >> 31);
  }
  __device__ int remainder(int number) const { return number - quotient(number) * value_; }

 private:
  int value_ = 1;
  uint32_t factor_ = 0;
};

/// How a job's costs are shared out among the workers.
struct alignas(8) Shares {
  int total;
  int per_worker;  ///< at least 1
};

/// Consecutive queries of one sequence, which share a read of the cache.
struct alignas(16) RunWork {
  Spans spans;
  int sequence;
  int queries;
};

__device__ inline int tiles_of(const Span& span, int tile_tokens) {
  const auto size = static_cast<uint32_t>(tile_tokens);
  return span.begin < span.end
             ? static_cast<int>(ceil_div<uint32_t>(span.end, size) - span.begin / size)
             : 0;
}

/// Where 16 tokens lie in a pool.
struct Unit {
  uint32_t page;
  uint32_t first_token;  ///< within the page

  /// From the start of a head's first page.
  __device__ __forceinline__ uint64_t byte(uint32_t page_stride, uint32_t row_bytes) const {
    return uint64_t{page} * page_stride + uint64_t{first_token} * row_bytes;
  }
};

struct SideJob : LoadedCodec {
  Pool pool;
  int dim;             ///< the head size that the kernel is made for
  int channels;        ///< the real one
  DType query_type;    ///< float32 if the stream folds the queries itself
  ChannelOrder order;  ///< of a prepared query, and of a partial output
  int table_bytes;     ///< in shared memory
  int tile_bytes;

  // Scratch memory, if queries meet this side.
  float* query_scales;         ///< [row, head]: from products to base-2 scores
  uint32_t* prepared_queries;  ///< [row, head, dim]

  /// In the folded tables.
  __device__ int table_head(int kv_head) const {
    return (format.first_head + kv_head) * folded.head_step;
  }
};

struct AttendJob {
  TensorView queries, outputs;
  BySide<SideJob> sides;
  PageTable table;
  int unit_bits;  ///< that number the units of a page
  Batch batch;
  Reading reading;
  const float* sinks;
  bool is_latent;

  int rows;
  int search_step;  ///< the largest power of 32 below the rows, or 1
  int tile_tokens;
  int start_cost;   ///< of a run, in tiles
  float tile_time;  ///< over that of the packed pool's
  int group;        ///< query heads for each KV head
  Divisor by_group;
  int run_length;    ///< queries that share a read of the cache
  int column_tiles;  ///< warps among which a run's columns are shared out
  int workers;       ///< warps for each of those, and for each KV head
  /// Between the workers of neighbouring warps, so that a short cache spreads over the whole GPU.
  int worker_stride;

  // Scratch memory. A run has the number of its first row. Both jobs have the same first two.
  RunWork* runs;
  int2* reads;      ///< [row, segment]: the first token that it reads, and the end
  int* run_starts;  ///< [rows + 1]: the costs of the runs before
  Shares* shares;
  Softmax* partial_softmax;  ///< [KV head, column, workers + rows]
  float* partial_outputs;    ///< the same, by dim

  KVLENS_PORTABLE const SideJob& mixed() const { return is_latent ? sides.key : sides.value; }
  __device__ int cost_of(int tiles) const { return tiles > 0 ? start_cost + tiles : 0; }
  __device__ int2& reads_of(int row, Segment segment) const {
    return reads[3 * row + static_cast<int>(segment)];
  }
  __device__ int64_t query_index(int row, int head) const {
    return row * queries.extent.heads + head;
  }
  /// Worker and run only ever grow along the costs, so their sum is unique.
  __device__ int64_t partial_index(int kv_head, int column, int worker, int run) const {
    return int64_t{kv_head * run_length * group + column} * (workers + rows) + worker + run;
  }
};

struct AttendJobs {
  AttendJob packed, exact;
};

struct SideRole {
  bool is_scored;
  bool is_mixed;
};

/// A stream kernel, for one pair of layouts and head size.
struct StreamKernel {
  struct OfSide {
    bool (*matches)(const TensorView& pool, const FittedCodec* codec, int dim, SideRole role);
    /// Fills in all that depends on the layout.
    void (*describe)(SideJob& side, const FittedCodec* codec);
    int dim;
  };

  void (*kernel)(AttendJobs);
  BySide<OfSide> sides;
  bool is_latent;
  int columns;
  int tile_tokens;
  int max_warps;
  int ring_tiles;
  int start_cost;
  int scorer_bytes;
};
/// For each pair, the one with fewer columns comes first.
std::span<const StreamKernel> stream_kernels();

cudaError_t launch_prepare(const AttendJobs& jobs, cudaStream_t stream);
cudaError_t launch_merge(const AttendJobs& jobs, cudaStream_t stream);

}  // namespace kvlens::gpu
