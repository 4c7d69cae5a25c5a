#include "core/model/tokenizer/byte_pair.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <queue>
#include <utility>

#include "core/base/text.h"

namespace kvlens {
namespace {

constexpr int32_t kNone = -1;

/// Vocabularies spell each byte as a visible character: itself if it is one in Latin-1, else the
/// next unused character from U+0100.
const std::array<std::string, 256>& byte_spellings() {
  static const auto spellings = [] {
    std::array<std::string, 256> all;
    int spare = 0x100;
    for (int byte = 0; byte < 256; ++byte) {
      const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      const int character = visible ? byte : spare++;
      all[byte] = character < 0x80 ? std::string{static_cast<char>(character)}
                                   : std::string{static_cast<char>(0xC0 | character >> 6),
                                                 static_cast<char>(0x80 | (character & 0x3F))};
    }
    return all;
  }();
  return spellings;
}

uint64_t pair_key(int32_t left, int32_t right) {
  return static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right);
}

/// A merge is written "a b" or ["a", "b"].
std::pair<std::string, std::string> merge_parts(const Json& merge) {
  if (!merge.is_text()) return {merge[0].text(), merge[1].text()};
  const std::string text = merge.text();
  const size_t space = text.find(' ');
  if (space == std::string::npos) merge.fail("expected two tokens");
  return {text.substr(0, space), text.substr(space + 1)};
}

}  // namespace

BytePairModel::BytePairModel(const Json& model, bool byte_level)
    : byte_level_(byte_level),
      fuse_unknown_(model["fuse_unk"].flag(false)),
      whole_words_first_(model["ignore_merges"].flag(false)) {
  for (const auto& [token, id] : model["vocab"].members()) {
    vocabulary_[token] = static_cast<int32_t>(id.integer(0, std::numeric_limits<int32_t>::max()));
    spellings_[vocabulary_[token]] = token;
  }
  const auto id_of = [&](const std::string& token, const Json& place) {
    const auto found = vocabulary_.find(token);
    if (found == vocabulary_.end()) place.fail(fmt::format("'{}' is not in the vocabulary", token));
    return found->second;
  };
  int32_t rank = 0;
  for (const Json& merge : model["merges"].items()) {
    const auto [left, right] = merge_parts(merge);
    merges_[pair_key(id_of(left, merge), id_of(right, merge))] = {rank++,
                                                                  id_of(left + right, merge)};
  }
  if (const Json unknown = model["unk_token"]; unknown.is_set()) {
    unknown_id_ = id_of(unknown.text(), unknown);
  }
  for (size_t byte = 0; byte < byte_ids_.size(); ++byte) {
    const auto found =
        vocabulary_.find(byte_level ? byte_spellings()[byte] : fmt::format("<0x{:02X}>", byte));
    const bool is_used = byte_level || model["byte_fallback"].flag(false);
    byte_ids_[byte] = is_used && found != vocabulary_.end() ? found->second : kNone;
  }
}

std::string BytePairModel::bytes_of(int64_t id) const {
  const auto found = spellings_.find(id);
  if (found == spellings_.end()) return {};
  if (!byte_level_) {
    const auto* const byte = std::ranges::find(byte_ids_, id);
    return byte == byte_ids_.end() ? replace_all(found->second, kMetaspace, " ")
                                   : std::string{static_cast<char>(byte - byte_ids_.begin())};
  }
  std::string bytes;
  for (std::string_view rest = found->second; !rest.empty();) {
    const auto* const byte = std::ranges::find_if(
        byte_spellings(), [&](const std::string& spelling) { return rest.starts_with(spelling); });
    if (byte == byte_spellings().end()) return found->second;  // not spelled in bytes at all
    bytes += static_cast<char>(byte - byte_spellings().begin());
    rest.remove_prefix(byte->size());
  }
  return bytes;
}

const BytePairModel::Merge* BytePairModel::find_merge(int32_t left, int32_t right) const {
  const auto found = merges_.find(pair_key(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

/// A byte that the vocabulary lacks becomes the unknown token, or is dropped if there is none.
std::vector<int32_t> BytePairModel::byte_tokens(std::string_view word) const {
  std::vector<int32_t> tokens;
  bool after_unknown = false;
  for (const unsigned char byte : word) {
    const bool unknown = byte_ids_[byte] == kNone;
    if (!unknown) {
      tokens.push_back(byte_ids_[byte]);
    } else if (unknown_id_ != kNone && !(fuse_unknown_ && after_unknown)) {
      tokens.push_back(unknown_id_);
    }
    after_unknown = unknown;
  }
  return tokens;
}

/// A character that the vocabulary lacks falls back on its bytes, and then on the unknown token.
std::vector<int32_t> BytePairModel::character_tokens(std::string_view word) const {
  std::vector<int32_t> tokens;
  // As in tokenizers, an unknown token waits for the next known character, and bytes overtake it.
  bool owes_unknown = false;
  const auto settle = [&] {
    if (std::exchange(owes_unknown, false)) tokens.push_back(unknown_id_);
  };
  while (!word.empty()) {
    const std::string character(
        word.substr(0, std::max(std::countl_one(static_cast<unsigned char>(word[0])), 1)));
    word.remove_prefix(character.size());
    if (const auto found = vocabulary_.find(character); found != vocabulary_.end()) {
      settle();
      tokens.push_back(found->second);
    } else if (std::ranges::none_of(character,
                                    [&](unsigned char byte) { return byte_ids_[byte] == kNone; })) {
      for (const unsigned char byte : character) tokens.push_back(byte_ids_[byte]);
    } else {
      if (!fuse_unknown_) settle();
      owes_unknown = unknown_id_ != kNone;
    }
  }
  settle();
  return tokens;
}

void BytePairModel::encode(std::string_view word, std::vector<int64_t>& ids) const {
  if (whole_words_first_) {
    std::string spelled;
    for (const unsigned char byte : word)
      byte_level_ ? spelled += byte_spellings()[byte] : spelled += static_cast<char>(byte);
    if (const auto found = vocabulary_.find(spelled); found != vocabulary_.end()) {
      return ids.push_back(found->second);
    }
  }

  // A linked list and a heap keep a long run of one character from taking quadratic time.
  std::vector<int32_t> tokens = byte_level_ ? byte_tokens(word) : character_tokens(word);
  const auto count = static_cast<int32_t>(tokens.size());
  std::vector<int32_t> previous(count);
  std::vector<int32_t> next(count);
  using Candidate = std::pair<int32_t, int32_t>;  // rank, left position
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto merge_at = [&](int32_t left) {
    const bool has_pair = left >= 0 && tokens[left] != kNone && next[left] < count;
    return has_pair ? find_merge(tokens[left], tokens[next[left]]) : nullptr;
  };
  const auto offer = [&](int32_t left) {
    if (const Merge* merge = merge_at(left)) candidates.emplace(merge->rank, left);
  };
  for (int32_t i = 0; i < count; ++i) {
    previous[i] = i - 1;
    next[i] = i + 1;
    offer(i);
  }

  while (!candidates.empty()) {
    const auto [rank, left] = candidates.top();
    candidates.pop();
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;  // a neighbour has changed since
    tokens[left] = merge->result;
    tokens[next[left]] = kNone;
    next[left] = next[next[left]];
    if (next[left] < count) previous[next[left]] = left;
    offer(previous[left]);
    offer(left);
  }
  for (int32_t i = 0; i < count; i = next[i]) ids.push_back(tokens[i]);
}

}  // namespace kvlens
