#include "core/model/corpus/passage.h"

#include <algorithm>

#include "core/base/embedded.h"

namespace kvlens {

std::vector<int64_t> Passage::part(TokenRange range) const {
  std::vector<int64_t> tokens(ids.begin(), ids.begin() + std::min(bos_prefix, range.begin));
  tokens.insert(tokens.end(), ids.begin() + range.begin, ids.begin() + range.end);
  return tokens;
}

std::vector<TokenRange> Passage::windows(TokenRange range, int64_t length) const {
  std::vector<TokenRange> all;
  for (int64_t begin = range.begin; begin < range.end; begin = all.back().end) {
    const int64_t room = std::max<int64_t>(length - std::min(bos_prefix, begin), 1);
    all.push_back({begin, std::min(begin + room, range.end)});
  }
  return all;
}

std::string_view sample_text() { return embedded_texts()[0].bytes; }
std::string_view anthology_text() { return embedded_texts()[1].bytes; }

}  // namespace kvlens
