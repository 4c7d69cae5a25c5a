#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace kvlens {

/// One of the parts that a job's items, such as its documents, are dealt out to.
struct Shard {
  int index = 0;  ///< from 0
  int count = 1;

  /// This part's items, ascending. From the longest down, each goes to the part that has the fewest
  /// tokens so far.
  std::vector<int64_t> items(std::span<const int64_t> lengths) const;
};

}  // namespace kvlens
