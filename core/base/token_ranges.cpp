#include "core/base/token_ranges.h"

#include <algorithm>

namespace kvlens {

std::vector<TokenRange> merged(std::vector<TokenRange> ranges, int64_t gap) {
  std::ranges::sort(ranges, {}, &TokenRange::begin);
  std::vector<TokenRange> joined;
  for (const TokenRange range : ranges) {
    if (range.size() == 0) continue;
    if (joined.empty() || range.begin > joined.back().end + gap) joined.push_back(range);
    joined.back().end = std::max(joined.back().end, range.end);
  }
  return joined;
}

int64_t tokens_in(std::span<const TokenRange> ranges, TokenRange within) {
  int64_t count = 0;
  for (const TokenRange range : ranges)
    count +=
        TokenRange{std::max(range.begin, within.begin), std::min(range.end, within.end)}.size();
  return count;
}

std::vector<TokenRange> common_to(const std::vector<TokenRange>& a,
                                  const std::vector<TokenRange>& b) {
  std::vector<TokenRange> both;
  for (auto i = a.begin(), j = b.begin(); i != a.end() && j != b.end();) {
    const TokenRange shared{std::max(i->begin, j->begin), std::min(i->end, j->end)};
    if (shared.size() > 0) both.push_back(shared);
    ++(i->end < j->end ? i : j);
  }
  return both;
}

std::vector<TokenRange> without(const std::vector<TokenRange>& all,
                                const std::vector<TokenRange>& removed) {
  std::vector<TokenRange> gaps{{0, INT64_MAX}};
  for (const TokenRange range : removed) {
    gaps.back().end = range.begin;
    gaps.push_back({range.end, INT64_MAX});
  }
  return common_to(all, gaps);
}

}  // namespace kvlens
