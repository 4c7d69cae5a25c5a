#pragma once

#include "gpu/kernels/attend/job.cuh"

namespace kvlens::gpu {

/// Where a sequence's units of 16 tokens lie in the pool, one after another. Each lane looks up one
/// in 32, long before it is needed: behind the tiles that are on their way, a load takes
/// microseconds.
class SlotFeed {
 public:
  __device__ __forceinline__ SlotFeed(const AttendJob& job, int sequence, const Span& span,
                                      int first_token)
      : table_(job.table),
        unit_bits_(job.unit_bits),
        sequence_(sequence),
        span_(span),
        first_token_(first_token) {
    next_page_ = *table_.entry(sequence, own_token(0));
  }

  /// Units must be asked for in order, from 0 on.
  __device__ __forceinline__ void advance_to(int unit) {
    if (unit % kWarp != 0) return;
    units_ = next_page_ << unit_bits_ | own_token(unit) % table_.page_tokens / kPageUnit;
    next_page_ = *table_.entry(sequence_, own_token(unit + kWarp));
  }
  /// Of a unit among the 32 that it last advanced to.
  __device__ __forceinline__ Unit place(int unit) const {
    const uint32_t both = __shfl_sync(kFullMask, units_, unit);
    return {both >> unit_bits_, (both & ((1U << unit_bits_) - 1)) * kPageUnit};
  }

 private:
  /// Pages outside the span may be gone.
  __device__ __forceinline__ int own_token(int unit) const {
    const int token = first_token_ + (unit + lane_index()) * kPageUnit;
    return min(max(token, span_.begin), span_.end - 1) & -kPageUnit;
  }

  const PageTable& table_;
  const int& unit_bits_;
  int sequence_;
  const Span& span_;
  int first_token_;
  int next_page_;
  uint32_t units_ = 0;  // a page and a unit of it, in one register
};

}  // namespace kvlens::gpu
