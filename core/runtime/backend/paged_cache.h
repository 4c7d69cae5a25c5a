#pragma once

#include "core/runtime/backend/backend.h"

namespace kvlens {

struct CacheOptions {
  int page_tokens = kPageUnit;  ///< it grows to hold whole groups, where a codec scales over tokens
  Keep keep{};
  DType dtype = DType::bfloat16;  ///< of all that is not quantized
  int max_new_tokens = 1;         ///< of one sequence in one step
};

/// One layer's cache for a batch of sequences, in shuffled pages as a busy server leaves them. It
/// plays the server's part for timings and tests. The backend must outlive it.
class PagedCache {
 public:
  /// Starts with one new token at the end of each sequence.
  PagedCache(Backend& backend, LayerShape shape, FittedCodecs codecs,
             std::span<const int64_t> lengths, CacheOptions options = {});

  CacheView view() const;
  /// The pool's [KV heads, slots, dim] before encoding.
  Extent plain_extent(Side side) const {
    return {shape_.kv_heads, packed_.slot_count, shape_.dim[side]};
  }
  const Tensor& pool(Side side) const { return packed_.rows[side]; }
  /// Empty unless the cache keeps tokens.
  const Tensor& exact_pool(Side side) const { return exact_.rows[side]; }
  int slot(int sequence, int token) const { return packed_.slot(sequence, token); }
  /// The last tokens of a sequence take turns in a ring of pages.
  int exact_slot(int sequence, int token) const { return exact_.slot(sequence, token); }

  /// Encodes a whole pool, or without a codec copies it.
  void store(Side side, const TensorView& plain);
  void restore(Side side, const TensorView& plain);

  /// Sets up a step that ends at these lengths, which may be at most those that the cache was made
  /// for. Its rows are the new tokens of each sequence in turn, and then padding.
  void schedule(std::span<const int64_t> lengths, std::span<const int> new_tokens);
  /// `tokens` are [KV heads, rows, dim]. Neither allocates nor waits.
  void append(BySide<TensorView> tokens) { backend_.append(step_for(tokens)); }
  AppendStep step_for(BySide<TensorView> tokens) const;

 private:
  friend class PagedAttention;

  struct Pages {
    int slot(int sequence, int token) const {
      return PageTable{table.page_tokens, table.pages_per_sequence, on_host.data()}.slot(sequence,
                                                                                         token);
    }

    std::vector<int32_t> on_host;
    Tensor on_device;
    PageTable table;
    int64_t slot_count = 0;
    BySide<Tensor> rows;
  };

  /// After `fixed` pages, each sequence reuses `ring` of them.
  Pages shuffled_pages(std::span<const int64_t> lengths, int64_t fixed, int64_t ring) const;

  Backend& backend_;
  LayerShape shape_;
  FittedCodecs codecs_;
  CacheOptions options_;
  int sequences_;
  int longest_run_ = 1;  // of new tokens, in the scheduled step
  Pages packed_, exact_;
  Tensor page_starts_, lengths_, query_starts_, positions_, slots_, exact_slots_;
};

/// Attention over a cache, with all the memory that it needs. If it is made for a step with one new
/// token in each sequence, later steps must be like that too.
class PagedAttention {
 public:
  /// Throws `InputError` if the backend cannot attend at this head size.
  PagedAttention(PagedCache& cache, const TensorView& queries, const TensorView& outputs,
                 const float* sinks = nullptr);

  /// Whether it reads the cache's own bytes. If not, each run first decodes them to 16 bits.
  bool is_fused() const { return !decoded_.key && !decoded_.value; }
  /// Neither allocates nor waits.
  void run();
  const AttendStep& step() const { return step_; }

 private:
  PagedCache& cache_;
  AttendStep step_;
  BySide<Tensor> decoded_;
  Tensor scratch_;
};

}  // namespace kvlens
