#pragma once

// Sets of tokens, as ranges that ascend and do not overlap.

#include <span>
#include <vector>

#include "core/base/attention.h"

namespace kvlens {

/// Such a set of any ranges. Those are joined that lie at most `gap` tokens apart.
std::vector<TokenRange> merged(std::vector<TokenRange> ranges, int64_t gap = 0);
/// How many tokens of `within` lie in the ranges.
int64_t tokens_in(std::span<const TokenRange> ranges, TokenRange within = {0, INT64_MAX});
std::vector<TokenRange> common_to(const std::vector<TokenRange>& a,
                                  const std::vector<TokenRange>& b);
std::vector<TokenRange> without(const std::vector<TokenRange>& all,
                                const std::vector<TokenRange>& removed);

/// The items of a series that lie in the ranges.
template <typename Item>
std::vector<Item> items_in(const std::vector<Item>& series, std::span<const TokenRange> ranges) {
  std::vector<Item> items;
  for (const TokenRange range : ranges)
    items.insert(items.end(), series.begin() + range.begin, series.begin() + range.end);
  return items;
}

}  // namespace kvlens
