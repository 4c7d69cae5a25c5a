#include "core/model/tokenizer/tokenizer.h"

#include "core/base/error.h"
#include "core/base/text.h"

namespace kvlens {

Regex word_pattern(std::string_view pattern) {
  // PCRE2 would take the signs of an intersection, [A&&[^B]], for members of the class.
  static const Regex intersection(R"(\[[^\[\]]+&&\[\^[^\[\]]+\]\])");
  std::string plain(pattern);
  for (const std::string_view found : intersection.find_all(pattern)) {
    const size_t sign = found.rfind("&&[^");
    const std::string_view excluded = found.substr(sign + 4, found.size() - sign - 6);
    plain =
        replace_all(plain, found, fmt::format("(?:(?![{}]){}])", excluded, found.substr(0, sign)));
  }
  // Its \s takes U+180E, and its \p{Han} takes the punctuation that Han shares with other scripts.
  plain = replace_all(plain, R"(\p{Han})", R"(\p{sc:Han})");
  std::string exact;
  for (size_t i = 0; i < plain.size(); ++i) {
    const auto token = std::string_view(plain).substr(i, plain[i] == '\\' ? 2 : 1);
    exact += token == R"(\s)"   ? R"(\p{White_Space})"
             : token == R"(\S)" ? R"(\P{White_Space})"
                                : token;
    i += token.size() - 1;
  }
  return Regex(exact, Regex::Use::often);
}

std::string TokenizerSteps::normalized(std::string_view text) const {
  constexpr size_t kMostGrowth = 8;
  constexpr size_t kRoomForPrefixes = 16;
  std::string result(text);
  for (const auto& step : normalizers) {
    if (!result.empty()) result = step(result);
    if (result.size() > kMostGrowth * (text.size() + kRoomForPrefixes))
      throw InputError("the tokenizer makes the text over {} times as long", kMostGrowth);
  }
  return result;
}

void Tokenizer::encode_piece(std::string_view piece, size_t splitter, bool starts_text,
                             std::vector<int64_t>& ids, const Progress& progress) const {
  using enum Splitter::Match;
  if (piece.empty()) return;
  if (progress.stop.stop_requested()) throw Cancelled();
  if (splitter == steps_.splitters.size()) return steps_.model->encode(piece, ids);

  const Splitter& step = steps_.splitters[splitter];
  std::string spaced = step.space == " " ? std::string(piece) : replace_all(piece, " ", step.space);
  if (step.adds_leading_space && (starts_text || !step.only_at_start) &&
      !spaced.starts_with(step.space))
    spaced.insert(0, step.space);
  const char* done = spaced.data();
  const auto cut_at = [&](const char* end, bool ends_match) {
    if (ends_match || step.match != is_all_that_is_kept)
      encode_piece({done, end}, splitter + 1, starts_text && done == spaced.data(), ids, progress);
    done = end;
  };
  if (step.pattern) {
    for (const std::string_view match : step.pattern->find_all(spaced)) {
      if (step.match != ends_a_piece) cut_at(match.data(), false);
      if (step.match != starts_a_piece) cut_at(match.data() + match.size(), true);
    }
  }
  cut_at(spaced.data() + spaced.size(), false);
}

std::vector<int64_t> Tokenizer::encode_bare(std::string_view text, const Progress& progress) const {
  progress.step("Tokenizing");
  std::vector<int64_t> ids;
  steps_.raw_tokens.split(text, ids, [&](std::string_view raw) {
    steps_.normalized_tokens.split(steps_.normalized(raw), ids, [&](std::string_view plain) {
      encode_piece(plain, 0, ids.empty(), ids, progress);
    });
  });
  return ids;
}

std::vector<int64_t> Tokenizer::encode(std::string_view text, const Progress& progress) const {
  std::vector<int64_t> ids = encode_bare(text, progress);
  ids.insert(ids.begin(), steps_.prefix.begin(), steps_.prefix.end());
  ids.insert(ids.end(), steps_.suffix.begin(), steps_.suffix.end());
  return ids;
}

std::string Tokenizer::bytes_of(std::span<const int64_t> ids) const {
  std::string bytes;
  for (const int64_t id : ids) bytes += bytes_of(id);
  return bytes;
}

std::string Tokenizer::bytes_of(int64_t id) const {
  const auto added = steps_.added_contents.find(id);
  return added != steps_.added_contents.end() ? added->second : steps_.model->bytes_of(id);
}

}  // namespace kvlens
