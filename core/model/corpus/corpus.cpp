#include "core/model/corpus/corpus.h"

#include <algorithm>

#include "core/base/token_ranges.h"

namespace kvlens {
namespace {

constexpr int64_t kFewestOfAStart = 64;

TokenRange shifted(TokenRange range, int64_t by) { return {range.begin + by, range.end + by}; }

std::vector<TokenRange> scored_in(const CorpusDocument& document, bool scores_prompts) {
  if (!document.prompt || scores_prompts) return {document.tokens};
  std::vector<TokenRange> predicting = document.replies;
  for (TokenRange& range : predicting) range = shifted(range, -1);
  return predicting;
}

}  // namespace

Window Window::of_text(std::vector<int64_t> ids) {
  const TokenRange all{0, std::ssize(ids)};
  return {std::move(ids), {all}};
}

void Corpus::add(CorpusDocument document, const std::vector<int64_t>& own_ids) {
  document.tokens = {size(), size() + std::ssize(own_ids)};
  for (TokenRange& reply : document.replies) reply = shifted(reply, size());
  documents.push_back(std::move(document));
  ids.insert(ids.end(), own_ids.begin(), own_ids.end());
}

const CorpusDocument& Corpus::document_at(int64_t token) const {
  return *std::ranges::partition_point(
      documents, [=](const CorpusDocument& document) { return document.tokens.end <= token; });
}

bool Corpus::has_chats() const {
  return std::ranges::any_of(documents,
                             [](const CorpusDocument& one) { return one.prompt.has_value(); });
}

std::vector<TokenRange> Corpus::pieces(TokenRange range, int64_t length) const {
  std::vector<TokenRange> all;
  for (int64_t begin = range.begin; begin < range.end;) {
    const CorpusDocument& document = document_at(begin);
    if (document.prompt && begin > document.tokens.begin) {
      begin = document.tokens.end;
      continue;
    }
    const int64_t repeated = std::min(document.bos_prefix, begin - document.tokens.begin);
    const int64_t room = std::max<int64_t>(length - repeated, 1);
    all.push_back({begin, std::min({begin + room, range.end, document.tokens.end})});
    begin = document.prompt ? document.tokens.end : all.back().end;
  }
  return all;
}

Window Corpus::window(TokenRange piece) const {
  const CorpusDocument& document = document_at(piece.begin);
  const auto first = ids.begin() + document.tokens.begin;
  std::vector<int64_t> own(
      first, first + std::min(document.bos_prefix, piece.begin - document.tokens.begin));
  const int64_t shift = std::ssize(own) - piece.begin;
  own.insert(own.end(), ids.begin() + piece.begin, ids.begin() + piece.end);
  Window window = Window::of_text(std::move(own));
  if (!document.prompt) return window;

  const auto in_window = [&](std::vector<TokenRange> ranges) {
    ranges = common_to(ranges, {piece});
    for (TokenRange& range : ranges) range = shifted(range, shift);
    return ranges;
  };
  // A reply's last token is not fed back. It comes with the next request.
  std::vector<TokenRange> decoded = document.replies;
  for (TokenRange& range : decoded) --range.end;
  window.prefills = without(window.scored, in_window(decoded));
  if (!scores_prompts) window.scored = in_window(scored_in(document, false));
  return window;
}

std::vector<TokenRange> Corpus::scored(TokenRange within) const {
  std::vector<TokenRange> all;
  for (int64_t at = within.begin; at < within.end; at = document_at(at).tokens.end) {
    std::ranges::copy(common_to(scored_in(document_at(at), scores_prompts), {within}),
                      std::back_inserter(all));
  }
  return all;
}

int64_t Corpus::scored_count(TokenRange within) const { return tokens_in(scored(within)); }

TokenRange Corpus::start_with(int64_t count, TokenRange within) const {
  const int64_t least = std::min(count, std::max(count / 8, kFewestOfAStart));
  int64_t found = 0;
  int64_t end = within.begin;
  for (const TokenRange range : scored(within)) {
    const int64_t room = std::max(within.begin + 2 * count - range.begin, least - found);
    const int64_t taken = std::min({range.size(), count - found, room});
    if (taken <= 0) break;
    found += taken;
    end = range.begin + taken;
  }
  return {within.begin, end};
}

int64_t Corpus::next_document(int64_t token) const {
  if (token >= size()) return size();
  const TokenRange own = document_at(token).tokens;
  return token == own.begin ? token : own.end;
}

int64_t Corpus::start_leaving(int64_t count, int64_t end) const {
  const std::vector<TokenRange> ranges = scored({0, end});
  int64_t start = end;
  int64_t found = 0;
  for (size_t i = ranges.size(); i-- > 1;) {
    found += ranges[i].size();
    const int64_t first = document_at(ranges[i].begin).tokens.begin;
    if (ranges[i - 1].begin >= first) continue;
    start = first;
    if (found >= count) break;
  }
  return start;
}

}  // namespace kvlens
