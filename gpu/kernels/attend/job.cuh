#pragma once

// Decode attention takes three kernels, as in flash-decoding:
//   prepare  folds the keys' transforms into the queries, and counts the tiles of 16 tokens.
//   stream   splits those tiles evenly over all warps, whatever the sequences' lengths. Each warp
//            leaves one partial result for every sequence that it met.
//   merge    merges the partials in a fixed order, in two rounds if they are many, and inverts the
//            values' transforms on the output.

#include "core/runtime/backend/softmax_state.h"
#include "gpu/kernels/block.cuh"
#include "gpu/kernels/launch.h"

namespace kvlens::gpu {

constexpr int kMaxAttendDim = 256;
/// The query heads that share one read of the cache: the columns of a tensor core's product.
constexpr int kHeadsPerTile = 8;

/// What takes the products of a prepared query's 16-bit numbers to base-2 scores.
struct QueryScales {
  float on_codes;
  float on_mean;
};

using Softmax = SoftmaxState<float>;

/// The order in which a row's levels come out of its codes.
struct ChannelOrder {
  uint32_t among_eight;  ///< a code's index in each nibble
  bool splits_nibbles;   ///< as ggml's blocks do

  __device__ int channel_at(int i) const {
    const auto code = static_cast<int>(i / 8 * 8 + (among_eight >> i % 8 * 4 & 7));
    const int within = code % kGgmlBlock;
    return splits_nibbles ? code - within + within / 2 + within % 2 * 16 : code;
  }
};

struct AttendJob {
  TensorView queries, outputs;
  BySide<TensorView> pools;
  BySide<DeviceCodec> codecs;  ///< with a dim of 0 where there is none
  PageTable table;
  AttentionSpec spec;

  int dim;  ///< the head size that the kernel is made for
  int sequences;
  int group;       ///< query heads for each KV head
  int head_tiles;  ///< for each KV head
  int workers;     ///< warps for each tile of heads
  DType query_type;
  BySide<ChannelOrder> orders;  ///< of a prepared query, and of a partial output

  // Scratch memory.
  int* first_tiles;            ///< [sequences + 1]
  QueryScales* query_scales;   ///< [sequence, head]
  uint32_t* prepared_queries;  ///< [sequence, head, dim]: pairs for the codes, then for the mean
  Softmax* partial_softmax;    ///< [head, workers + sequences]
  float* partial_outputs;      ///< the same, by dim

  __device__ int64_t query_index(int sequence, int head) const {
    return sequence * queries.extent.heads + head;
  }
  /// Both only ever grow along the tiles, so their sum is unique.
  __device__ int64_t partial_index(int head, int worker, int sequence) const {
    return int64_t{head} * (workers + sequences) + worker + sequence;
  }
  __device__ int tiles_per_worker() const { return ceil_div(first_tiles[sequences], workers); }
};

cudaError_t launch_prepare(const AttendJob& job, cudaStream_t stream);
cudaError_t launch_merge(const AttendJob& job, cudaStream_t stream);

}  // namespace kvlens::gpu
