#pragma once

#include "core/runtime/backend/backend.h"

namespace kvlens {

/// One layer's cache for a batch of sequences, in shuffled pages as a busy server leaves them.
/// Every token is stored by its side's codec; none is kept. The backend must outlive it.
class PagedCache {
 public:
  /// Pages grow to hold whole groups, where a codec scales over tokens.
  PagedCache(Backend& backend, LayerShape shape, FittedCodecs codecs,
             std::span<const int64_t> lengths, int page_tokens = kPageUnit);

  /// The pool's [KV heads, slots, dim] before encoding.
  Extent plain_extent(Side side) const { return {shape_.kv_heads, slots_, shape_.dim[side]}; }
  const Tensor& pool(Side side) const { return pools_[side]; }
  int64_t slot(int64_t sequence, int token) const;

  /// Encodes a whole pool, or without a codec copies it from bfloat16.
  void store(Side side, const TensorView& plain);
  void restore(Side side, const TensorView& plain);
  /// Each may be at most the longest that the cache was made for, and must have its pages.
  void set_lengths(std::span<const int64_t> lengths);

 private:
  friend class PagedAttention;

  Backend& backend_;
  LayerShape shape_;
  FittedCodecs codecs_;
  int64_t slots_ = 0;
  std::vector<int64_t> host_pages_;
  Tensor pages_, starts_, lengths_;
  PageTable table_;
  BySide<Tensor> pools_;
};

/// Decode attention over a cache, with all the memory that it needs.
class PagedAttention {
 public:
  /// Throws `InputError` if the backend cannot attend at this head size.
  PagedAttention(PagedCache& cache, const TensorView& queries, const TensorView& outputs);

  /// Whether it reads the cache's own bytes. If not, each run first decodes them to bfloat16.
  bool is_fused() const { return !decoded_.key && !decoded_.value; }
  /// Neither allocates nor waits.
  void run();

 private:
  PagedCache& cache_;
  DecodeStep step_;
  BySide<Tensor> decoded_;
  Tensor scratch_;
};

}  // namespace kvlens
