#pragma once

// One layer's paged cache, in memory that a server owns. All arrays lie on the backend's device and
// are read when the work runs, so a recorded CUDA graph follows their changes.

#include <algorithm>

#include "core/base/tensor.h"
#include "core/runtime/codec/fitted_codec.h"

namespace kvlens {

/// A page holds a multiple of this many tokens.
constexpr int kPageUnit = 16;
constexpr int kLongestPage = 1 << 20;  // which keeps its bytes within 32 bits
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
  /// Bytes from one page to the next, if pages lie apart. `rows` then has the strides of one page.
  uint32_t page_stride = 0;
};

/// One side of `Pools`, as kernels find their way in it.
struct Pool : TensorView {
  KVLENS_PORTABLE uint8_t* row(int64_t head, int64_t slot) const {
    const uint32_t page = static_cast<uint32_t>(slot) / page_tokens;
    return vector(head, slot - int64_t{page} * page_tokens) + uint64_t{page} * page_stride;
  }
  /// The same, as a tensor of one vector.
  KVLENS_PORTABLE TensorView at_slot(int64_t head, int64_t slot) const {
    return {row(head, slot), dtype, device, {1, 1, extent.dim}};
  }
  KVLENS_PORTABLE bool holds(int64_t slot) const { return slot >= 0 && slot < extent.tokens; }
  /// Its slots count from the page's start.
  TensorView page(int index) const {
    TensorView own = *this;
    own.data = vector(0, 0) + uint64_t{page_stride} * index;
    return own;
  }

  uint32_t page_tokens = UINT32_MAX;
  uint32_t page_stride = 0;
};

struct CacheView {
  BySide<const FittedCodec*> codecs;
  Pools packed;  ///< has every token
  Keep keep{};
  /// 16-bit copies of the tokens that `keep` leaves unquantized. Only the pages that hold those are
  /// read, so the table may reuse the others, as that of a sliding window does.
  Pools exact{};

  Pool packed_pool(Side side) const {
    return pool_of(packed, side, codecs[side] == nullptr ? 1 : codecs[side]->stages.block.tokens);
  }
  Pool exact_pool(Side side) const { return pool_of(exact, side, 1); }
  bool keeps_tokens() const { return keep != Keep(); }
  /// A codec that scales over groups of tokens cannot store them one by one.
  bool can_append() const {
    return std::ranges::none_of(kSides, [&](Side side) {
      return codecs[side] != nullptr && codecs[side]->stages.groups_tokens;
    });
  }

 private:
  static Pool pool_of(const Pools& pools, Side side, int row_tokens) {
    const TensorView& rows = pools.rows[side];
    const auto tokens = static_cast<uint32_t>(pools.table.page_tokens);
    const auto dense =
        static_cast<uint32_t>(tokens / row_tokens * rows.extent.dim * size_of(rows.dtype));
    return {rows, tokens, pools.page_stride > 0 ? pools.page_stride : dense};
  }
};

/// Tokens on their way into the cache, or back out of it.
struct AppendStep {
  BySide<TensorView> tokens;  ///< [KV heads, tokens, dim]
  CacheView cache;            ///< its page tables are not read
  // One for each token. A slot outside its pool, such as -1, is passed over.
  const int64_t* positions = nullptr;
  const int64_t* packed_slots = nullptr;
  const int64_t* exact_slots = nullptr;  ///< only if the cache keeps tokens
};

}  // namespace kvlens
