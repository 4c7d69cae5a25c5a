#pragma once

// A warp's ring of tiles in shared memory. Each round fills one stage, and waits for the oldest.

#include "gpu/kernels/block.cuh"

namespace kvlens::gpu {

/// For copies that all lanes share out among them.
template <int Stages>
struct LaneRing {
  __device__ explicit LaneRing(uint32_t /*barriers*/) {}

  /// Calls `copy(ring)` if the stage is wanted.
  template <typename Copy>
  __device__ __forceinline__ void fill(int /*stage*/, bool is_wanted, int /*bytes*/, Copy copy) {
    if (is_wanted) copy(*this);
    commit_copies();
  }
  __device__ __forceinline__ void await(int /*stage*/) { wait_for_copies<Stages - 2>(); }
  __device__ void close() {}

  /// Of whole pieces of 16 bytes.
  __device__ __forceinline__ static void copy(uint8_t* to, const uint8_t* from, int bytes) {
#pragma unroll 1
    for (int at = 16 * lane_index(); at < bytes; at += 16 * kWarp) copy_async(to + at, from + at);
  }
};

#if __CUDA_ARCH__ >= 900
/// Hopper's copy engine takes far fewer instructions, and leaves the L1 cache's ports free.
template <int Stages>
class BulkRing {
 public:
  /// `barriers` is an address in shared memory, with 8 bytes for each stage.
  __device__ explicit BulkRing(uint32_t barriers) : barriers_(barriers) {
    if (lane_index() < Stages) init_barrier(barriers + 8 * lane_index());
    fence_for_bulk_copies();
    __syncwarp(kFullMask);
  }

  template <typename Copy>
  __device__ __forceinline__ void fill(int stage, bool is_wanted, int bytes, Copy copy) {
    if (!is_wanted || !is_elected()) return;
    filling_ = barriers_ + 8 * stage;
    expect_bytes(filling_, bytes);
    copy(*this);
  }
  __device__ __forceinline__ void await(int stage) {
    await_barrier(barriers_ + 8 * stage, parity_);
    if (stage == Stages - 1) parity_ ^= 1;
  }
  __device__ void close() {
    __syncwarp(kFullMask);
    if (lane_index() < Stages) drop_barrier(barriers_ + 8 * lane_index());
  }

  __device__ __forceinline__ void copy(uint8_t* to, const uint8_t* from, int bytes) const {
    copy_in_bulk(to, from, bytes, filling_);
  }

 private:
  uint32_t barriers_;
  uint32_t filling_ = 0;
  uint32_t parity_ = 0;
};
#else
template <int Stages>
using BulkRing = LaneRing<Stages>;
#endif

}  // namespace kvlens::gpu
