#pragma once

// Attention takes three kernels, as in flash-decoding:
//   prepare  folds the keys' transforms into the queries, and counts the tiles of 16 tokens.
//   stream   splits those tiles evenly over all warps, whatever the sequences' lengths. Each warp
//            leaves one partial result for every span that it met.
//   merge    merges the partials in a fixed order, in two rounds if they are many, and inverts the
//            values' transforms on the output.
//
// A cache that keeps exact tokens has a job for each pool. The last warps take the exact one.

#include "core/runtime/backend/softmax_state.h"
#include "gpu/kernels/block.cuh"
#include "gpu/kernels/launch.h"

namespace kvlens::gpu {

constexpr int kMaxAttendDim = 512;
/// The columns of a tensor core's product. A column is one head of one query.
constexpr int kColumnsPerTile = 8;

/// Before each warp's ring in shared memory. It is also a gap that unaligned reads may reach into.
constexpr int kBarrierBytes = 32;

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

/// How a job's tiles are shared out among the workers.
struct alignas(8) Shares {
  int tiles;
  int per_worker;  ///< at least 1
};

/// The tokens of one segment that a run of queries reads.
struct alignas(16) Span {
  int sequence;
  int queries;
  int begin, end;                ///< what any of them reads
  int common_begin, common_end;  ///< what all of them read
};

struct SideJob : LoadedCodec {
  TensorView pool;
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
  Batch batch;
  Reading reading;
  const float* sinks;
  bool is_latent;

  int rows;
  int segments;  ///< 1 in the packed pool; 2 in the exact one, or 0 if there is none
  int tile_tokens;
  int group;  ///< query heads for each KV head
  Divisor by_group;
  int run_length;    ///< queries that share a read of the cache
  int column_tiles;  ///< warps among which a run's columns are shared out
  int workers;       ///< warps for each of those, and for each KV head
  /// Between the workers of neighbouring warps, so that a short cache spreads over the whole GPU.
  int worker_stride;

  // Scratch memory. A run's spans have the number of its first row.
  Shares* shares;
  int* first_tiles;          ///< [spans + 1]
  Span* spans;               ///< [row, segment]
  int2* reads;               ///< [row, segment]: the first token that it reads, and the end
  Softmax* partial_softmax;  ///< [KV head, column, workers + spans]
  float* partial_outputs;    ///< the same, by dim

  KVLENS_PORTABLE int span_count() const { return rows * segments; }
  KVLENS_PORTABLE const SideJob& mixed() const { return is_latent ? sides.key : sides.value; }
  __device__ int64_t query_index(int row, int head) const {
    return row * queries.extent.heads + head;
  }
  /// Worker and span only ever grow along the tiles, so their sum is unique.
  __device__ int64_t partial_index(int kv_head, int column, int worker, int span) const {
    return int64_t{kv_head * run_length * group + column} * (workers + span_count()) + worker +
           span;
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
};
/// For each pair, the one with fewer columns comes first.
std::span<const StreamKernel> stream_kernels();

cudaError_t launch_prepare(const AttendJobs& jobs, cudaStream_t stream);
cudaError_t launch_merge(const AttendJobs& jobs, cudaStream_t stream);

}  // namespace kvlens::gpu
