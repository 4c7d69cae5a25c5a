#pragma once

// One layer's paged cache, in memory that a server owns. All arrays lie on the backend's device and
// are read when the work runs, so a recorded CUDA graph follows their changes.

#include <algorithm>

#include "core/base/tensor.h"
#include "core/runtime/codec/fitted_codec.h"

namespace kvlens {

/// A page holds a multiple of this many tokens.
constexpr int kPageUnit = 16;
/// A pool starts on a multiple of this many bytes.
constexpr int kPoolAlignment = 16;

/// Which pages of a pool hold each sequence.
struct PageTable {
  int page_tokens = kPageUnit;
  int pages_per_sequence = 0;
  const int32_t* pages = nullptr;  ///< [sequence, page]

  KVLENS_PORTABLE int room() const { return pages_per_sequence * page_tokens; }
  KVLENS_PORTABLE const int32_t* entry(int sequence, int token) const {
    return pages + (sequence * pages_per_sequence + token / page_tokens);
  }
  /// Where a token lies in the pool.
  KVLENS_PORTABLE int slot(int sequence, int token) const {
    return *entry(sequence, token) * page_tokens + token % page_tokens;
  }
};

struct Pools {
  /// [KV heads, slots, bytes], or float16 or bfloat16 vectors where there is no codec.
  BySide<TensorView> rows;
  PageTable table;
};

struct CacheView {
  BySide<const FittedCodec*> codecs;
  Pools packed;  ///< has every token
  Keep keep{};
  /// 16-bit copies of the tokens that `keep` leaves unquantized. Only the pages that hold those are
  /// read, so the table may reuse the others, as that of a sliding window does.
  Pools exact{};

  bool keeps_tokens() const { return keep != Keep(); }
  /// A codec that scales over groups of tokens cannot store them one by one.
  bool can_append() const {
    return std::ranges::none_of(kSides, [&](Side side) {
      return codecs[side] != nullptr && codecs[side]->stages.groups_tokens;
    });
  }
};

/// Stores new tokens.
struct AppendStep {
  BySide<TensorView> tokens;  ///< [KV heads, new tokens, dim]
  CacheView cache;            ///< its page tables are not read
  // One for each new token. A slot outside its pool, such as -1, stores nothing.
  const int64_t* positions = nullptr;
  const int64_t* packed_slots = nullptr;
  const int64_t* exact_slots = nullptr;  ///< only if the cache keeps tokens
};

}  // namespace kvlens
