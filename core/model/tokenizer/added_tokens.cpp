#include "core/model/tokenizer/added_tokens.h"

#include <algorithm>

#include "core/base/regex.h"

namespace kvlens {
namespace {

std::string_view without_edge_space(std::string_view text, bool at_start, bool at_end,
                                    AddedTokens::Rules rules) {
  static const Regex any_space(R"(\p{White_Space}+)");
  static const Regex ascii_space(R"([\t-\r ]+)");
  if (!at_start && !at_end) return text;
  const Regex& space = rules == AddedTokens::Rules::tokenizers ? any_space : ascii_space;
  const char* begin = text.data();
  const char* end = begin + text.size();
  for (const std::string_view run : space.find_all(text)) {
    if (at_start && run.data() == text.data()) begin += run.size();
    if (at_end && run.data() + run.size() == end) end = run.data();
  }
  return {begin, std::max(begin, end)};
}

}  // namespace

void AddedTokens::add(const std::string& content, Token token) {
  if (content.empty()) return;
  tokens_.emplace(content, token);
  std::vector<size_t>& sizes = sizes_by_first_byte_[static_cast<unsigned char>(content[0])];
  const auto place = std::ranges::lower_bound(sizes, content.size(), std::greater());
  if (place == sizes.end() || *place != content.size()) sizes.insert(place, content.size());
}

std::vector<AddedTokens::Match> AddedTokens::matches_in(std::string_view text) const {
  std::vector<Match> matches;
  for (size_t at = 0; at < text.size(); ++at) {
    for (const size_t size : sizes_by_first_byte_[static_cast<unsigned char>(text[at])]) {
      const auto found =
          at + size <= text.size() ? tokens_.find(text.substr(at, size)) : tokens_.end();
      if (found == tokens_.end()) continue;
      matches.push_back({at, size, &found->second});
      if (rules_ == Rules::llama_cpp) continue;
      at += size - 1;
      break;
    }
  }
  if (rules_ == Rules::tokenizers) return matches;

  std::ranges::stable_sort(matches, std::greater(), &Match::size);
  std::vector<bool> is_taken(text.size());
  for (Match& match : matches) {
    // What is taken is at least as long, so it cannot lie strictly inside this match.
    if (is_taken[match.begin] || is_taken[match.begin + match.size - 1]) {
      match.token = nullptr;
    } else {
      std::fill_n(is_taken.begin() + static_cast<ptrdiff_t>(match.begin), match.size, true);
    }
  }
  std::erase_if(matches, [](const Match& match) { return match.token == nullptr; });
  std::ranges::sort(matches, {}, &Match::begin);
  return matches;
}

void AddedTokens::split(std::string_view text, std::vector<int64_t>& ids,
                        const std::function<void(std::string_view)>& plain) const {
  size_t start = 0;
  bool strip_start = false;
  const auto flush = [&](size_t end, bool strip_end) {
    const auto stretch =
        without_edge_space(text.substr(start, end - start), strip_start, strip_end, rules_);
    if (!stretch.empty()) plain(stretch);
  };
  for (const Match& match : matches_in(text)) {
    flush(match.begin, match.token->absorbs_space_before);
    ids.push_back(match.token->id);
    start = match.begin + match.size;
    strip_start = match.token->absorbs_space_after;
  }
  flush(text.size(), false);
}

}  // namespace kvlens
