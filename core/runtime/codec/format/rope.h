#pragma once

#include <vector>

namespace kvlens {

/// The RoPE that was applied to a cached vector. Its first channels form pairs; the rest have none.
struct Rope {
  std::vector<float> frequencies{};  ///< radians per token for each pair; empty without RoPE
  bool adjacent_pairs = false;       ///< (2i, 2i + 1), rather than (i, i + pairs)

  int pairs() const { return static_cast<int>(frequencies.size()); }
  /// The channel itself if it has no RoPE.
  int partner_of(int channel) const {
    if (channel >= 2 * pairs()) return channel;
    return adjacent_pairs ? channel ^ 1 : (channel + pairs()) % (2 * pairs());
  }
  bool operator==(const Rope&) const = default;
};

}  // namespace kvlens
