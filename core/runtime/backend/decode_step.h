#pragma once

#include "core/base/tensor.h"
#include "core/runtime/codec/fitted_codec.h"

namespace kvlens {

/// A page holds a multiple of this many tokens.
constexpr int kPageUnit = 16;

/// Which pages of a pool hold each sequence. The arrays lie on the backend's device and are read
/// when the work runs, so a recorded CUDA graph follows their changes.
struct PageTable {
  int page_tokens = kPageUnit;
  int64_t pages_per_sequence = 0;
  const int64_t* pages = nullptr;  ///< [sequence, page]
  const int64_t* lengths = nullptr;

  /// The tokens that a sequence's newest query sees; none in an empty sequence.
  KVLENS_PORTABLE TokenRange visible(int64_t sequence, AttentionSpec spec) const {
    const int64_t room = pages_per_sequence * page_tokens;
    const int64_t length = lengths[sequence] < room ? lengths[sequence] : room;
    return length > 0 ? spec.visible(length - 1) : TokenRange();
  }
  /// Where a token lies in the pool.
  KVLENS_PORTABLE int64_t slot(int64_t sequence, int token) const {
    return pages[sequence * pages_per_sequence + token / page_tokens] * page_tokens +
           token % page_tokens;
  }
};

/// One layer's attention for the newest token of each sequence.
struct DecodeStep {
  TensorView queries;        ///< [heads, sequences, dim], bfloat16
  TensorView outputs;        ///< likewise, in any floating-point type
  BySide<TensorView> pools;  ///< [KV heads, slots, bytes], or bfloat16 where there is no codec
  BySide<const FittedCodec*> codecs;
  PageTable table;
  AttentionSpec spec;

  int dim(Side side) const {
    return static_cast<int>((side == Side::key ? queries : outputs).extent.dim);
  }
};

}  // namespace kvlens
