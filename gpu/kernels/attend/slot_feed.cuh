#pragma once

#include "gpu/kernels/attend/job.cuh"

namespace kvlens::gpu {

/// Where a sequence's units of 16 tokens lie in the pool, one after another. Each lane looks up one
/// in 32, long before it is needed: behind the tiles that are on their way, a load takes
/// microseconds.
class SlotFeed {
 public:
  __device__ __forceinline__ SlotFeed(const PageTable& table, int sequence, const Span& span,
                                      int first_token)
      : table_(table), sequence_(sequence), span_(span), first_token_(first_token) {
    next_page_ = *table.entry(sequence, own_token(0));
  }

  /// Units must be asked for in order, from 0 on.
  __device__ __forceinline__ void advance_to(int unit) {
    if (unit % kWarp != 0) return;
    slots_ = next_page_ * table_.page_tokens + own_token(unit) % table_.page_tokens;
    next_page_ = *table_.entry(sequence_, own_token(unit + kWarp));
  }
  /// Of a unit among the 32 that it last advanced to.
  __device__ __forceinline__ int slot(int unit) const {
    return __shfl_sync(kFullMask, slots_, unit);
  }

 private:
  /// Pages outside the span may be gone.
  __device__ __forceinline__ int own_token(int unit) const {
    const int token = first_token_ + (unit + lane_index()) * kPageUnit;
    return min(max(token, span_.begin), span_.end - 1) & -kPageUnit;
  }

  const PageTable& table_;
  int sequence_;
  const Span& span_;
  int first_token_;
  int next_page_;
  int slots_ = 0;
};

}  // namespace kvlens::gpu
