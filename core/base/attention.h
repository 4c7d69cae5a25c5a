#pragma once

// Which tokens a query sees, and which of them it reads quantized. The model, the metrics and the
// memory sums all take it from here.

#include <compare>

#include "core/base/portable.h"

namespace kvlens {

constexpr int64_t kMaxTokens = int64_t{1} << 24;

/// To a multiple of `step`. A GPU divides in 32 bits in a third of the instructions.
KVLENS_PORTABLE int64_t round_tokens_down(int64_t tokens, int64_t step) {
  if (step > tokens) return 0;
#ifdef __CUDA_ARCH__
  return tokens - static_cast<uint32_t>(tokens) % static_cast<uint32_t>(step);
#else
  return tokens - tokens % step;
#endif
}

struct TokenRange {
  int64_t begin = 0;
  int64_t end = 0;

  KVLENS_PORTABLE int64_t size() const { return end > begin ? end - begin : 0; }
  KVLENS_PORTABLE bool contains(int64_t token) const { return token >= begin && token < end; }
  bool operator==(const TokenRange&) const = default;
};

/// Tokens at both ends of the cache that stay unquantized.
struct Keep {
  int64_t first = 0;
  int64_t last = 0;
  int64_t group = 1;  ///< tokens are quantized this many at a time, once the group is complete

  /// The quantized tokens while the sequence is `length` long. A query at position p reads the
  /// cache as it was at length p + 1.
  KVLENS_PORTABLE TokenRange quantized(int64_t length) const {
    return {first, round_tokens_down(length - last, group)};
  }
  auto operator<=>(const Keep&) const = default;
};

struct AttentionSpec {
  float scale = 1;          ///< multiplies each dot product
  int64_t window = 0;       ///< tokens that a query sees, itself included; 0 for all
  float cap = 0;            ///< scores become cap * tanh(score / cap); 0 for no cap
  bool is_chunked = false;  ///< the window does not slide, but starts anew at each multiple of it

  KVLENS_PORTABLE TokenRange visible(int64_t position) const {
    if (is_chunked) return {round_tokens_down(position, window), position + 1};
    return {window > 0 && position >= window ? position + 1 - window : 0, position + 1};
  }
  bool operator==(const AttentionSpec&) const = default;
};

}  // namespace kvlens
