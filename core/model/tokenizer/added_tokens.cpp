#include "core/model/tokenizer/added_tokens.h"

#include <algorithm>
#include <limits>

#include "core/base/regex.h"

namespace kvlens {
namespace {

std::string_view without_edge_space(std::string_view text, bool at_start, bool at_end) {
  static const Regex space(R"(\p{White_Space}+)");
  if (!at_start && !at_end) return text;
  const char* begin = text.data();
  const char* end = begin + text.size();
  for (const std::string_view run : space.find_all(text)) {
    if (at_start && run.data() == text.data()) begin += run.size();
    if (at_end && run.data() + run.size() == end) end = run.data();
  }
  return {begin, std::max(begin, end)};
}

}  // namespace

void AddedTokens::add(std::string content, const Json& entry) {
  if (entry["single_word"].flag(false)) entry["single_word"].fail("this setting is not supported");
  if (content.empty()) return;
  std::vector<Token>& tokens = by_first_byte_[static_cast<unsigned char>(content[0])];
  const auto shorter = std::ranges::partition_point(
      tokens, [&](const Token& token) { return token.content.size() >= content.size(); });
  tokens.insert(shorter,
                {std::move(content), entry["id"].integer(0, std::numeric_limits<int32_t>::max()),
                 entry["lstrip"].flag(false), entry["rstrip"].flag(false)});
}

void AddedTokens::split(std::string_view text, std::vector<int64_t>& ids,
                        const std::function<void(std::string_view)>& plain) const {
  size_t start = 0;
  bool strip_start = false;
  const auto flush = [&](size_t end, bool strip_end) {
    const auto stretch =
        without_edge_space(text.substr(start, end - start), strip_start, strip_end);
    if (!stretch.empty()) plain(stretch);
  };
  for (size_t at = 0; at < text.size();) {
    const std::vector<Token>& tokens = by_first_byte_[static_cast<unsigned char>(text[at])];
    const auto token = std::ranges::find_if(tokens, [&](const Token& candidate) {
      return text.substr(at).starts_with(candidate.content);
    });
    if (token == tokens.end()) {
      ++at;
      continue;
    }
    flush(at, token->absorbs_space_before);
    ids.push_back(token->id);
    start = at += token->content.size();
    strip_start = token->absorbs_space_after;
  }
  flush(text.size(), false);
}

}  // namespace kvlens
