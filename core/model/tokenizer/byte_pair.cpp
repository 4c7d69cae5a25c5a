#include "core/model/tokenizer/byte_pair.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <queue>
#include <utility>

#include "core/base/text.h"

namespace kvlens {
namespace {

/// A byte is itself if it is visible in Latin-1, and else the next unused character from U+0100.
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

size_t byte_pair_before(std::string_view text, size_t at) {
  return size_t{static_cast<unsigned char>(text[at - 1])} << 8 |
         static_cast<unsigned char>(text[at]);
}

std::string_view character_at(std::string_view text, size_t at) {
  return text.substr(at, std::max(std::countl_one(static_cast<unsigned char>(text[at])), 1));
}

}  // namespace

std::string spelled_bytes(std::string_view bytes) {
  std::string spelled;
  const auto& spellings = byte_spellings();
  for (const unsigned char byte : bytes) spelled += spellings[byte];
  return spelled;
}

BytePairModel::BytePairModel(std::vector<Token> tokens, Rules rules)
    : rules_(rules), tokens_(std::move(tokens)) {
  if (!std::ranges::is_sorted(tokens_, {}, &Token::id)) std::ranges::sort(tokens_, {}, &Token::id);
  by_text_.reserve(tokens_.size());
  if (!rules.merges_by_score) merges_.reserve(2 * tokens_.size());
  for (const Token& token : tokens_) {
    by_text_[token.text] = &token;
    for (size_t at = 1; at < token.text.size(); ++at)
      adjacent_bytes_[byte_pair_before(token.text, at)] = true;
  }
  for (size_t byte = 0; byte < byte_ids_.size(); ++byte) {
    const Token* token = rules.is_byte_level       ? find(byte_spellings()[byte])
                         : rules.has_byte_fallback ? find(fmt::format("<0x{:02X}>", byte))
                                                   : nullptr;
    byte_ids_[byte] = token != nullptr ? token->id : kNone;
  }
  // Unknown tokens would fuse across a cut.
  can_cut_words_ =
      !rules.is_byte_level && (rules.falls_back_last || std::ranges::count(byte_ids_, kNone) == 0);
}

bool BytePairModel::add_merge(std::string_view left, std::string_view right, int32_t rank) {
  const Token* first = find(left);
  const Token* second = find(right);
  const Token* both = find(std::string(left).append(right));
  if (first == nullptr || second == nullptr || both == nullptr) return false;
  merges_[pair_key(first->id, second->id)] = {static_cast<float>(rank), both->id};
  // A byte's token does not spell the byte.
  if (!rules_.falls_back_last && (left.starts_with("<0x") || right.starts_with("<0x")))
    can_cut_words_ = false;
  return true;
}

bool BytePairModel::set_unknown(std::string_view text) {
  const Token* token = find(text);
  if (token != nullptr) unknown_id_ = token->id;
  return token != nullptr;
}

const BytePairModel::Token* BytePairModel::find(std::string_view text) const {
  const auto found = by_text_.find(text);
  return found == by_text_.end() ? nullptr : found->second;
}

const BytePairModel::Token* BytePairModel::find_spelled(std::string_view part) const {
  return rules_.is_byte_level ? find(spelled_bytes(part)) : find(part);
}

std::string BytePairModel::bytes_of(int64_t id) const {
  const auto token = std::ranges::lower_bound(tokens_, id, {}, &Token::id);
  if (token == tokens_.end() || token->id != id) return {};
  if (!rules_.is_byte_level) {
    const auto* const byte = std::ranges::find(byte_ids_, id);
    return byte == byte_ids_.end() ? replace_all(token->text, kMetaspace, " ")
                                   : std::string{static_cast<char>(byte - byte_ids_.begin())};
  }
  std::string bytes;
  for (std::string_view rest = token->text; !rest.empty();) {
    const auto* const byte = std::ranges::find_if(
        byte_spellings(), [&](const std::string& spelling) { return rest.starts_with(spelling); });
    if (byte == byte_spellings().end()) return token->text;  // not spelled in bytes at all
    bytes += static_cast<char>(byte - byte_spellings().begin());
    rest.remove_prefix(byte->size());
  }
  return bytes;
}

/// One for each byte or character, whether or not the vocabulary has it.
std::vector<BytePairModel::Symbol> BytePairModel::plain_symbols(std::string_view word) const {
  std::vector<Symbol> symbols;
  symbols.reserve(word.size() + 1);
  for (size_t at = 0; at < word.size();) {
    const auto begin = static_cast<int32_t>(at);
    if (rules_.is_byte_level) {
      symbols.push_back({byte_ids_[static_cast<unsigned char>(word[at++])], begin});
      continue;
    }
    const std::string_view character = character_at(word, at);
    const Token* token = find(character);
    symbols.push_back({token != nullptr ? token->id : kNone, begin});
    at += character.size();
  }
  return symbols;
}

/// A byte that the vocabulary lacks becomes the unknown token, or is dropped if there is none.
std::vector<BytePairModel::Symbol> BytePairModel::byte_symbols(std::string_view word) const {
  std::vector<Symbol> symbols;
  symbols.reserve(word.size() + 1);
  bool after_unknown = false;
  for (const unsigned char byte : word) {
    const bool unknown = byte_ids_[byte] == kNone;
    if (!unknown) {
      symbols.push_back({byte_ids_[byte]});
    } else if (unknown_id_ != kNone && !(rules_.fuses_unknown && after_unknown)) {
      symbols.push_back({unknown_id_});
    }
    after_unknown = unknown;
  }
  return symbols;
}

/// A character that the vocabulary lacks falls back on its bytes, and then on the unknown token.
std::vector<BytePairModel::Symbol> BytePairModel::character_symbols(std::string_view word) const {
  std::vector<Symbol> symbols;
  // As in tokenizers, an unknown token waits for the next known character, and bytes overtake it.
  bool owes_unknown = false;
  const auto settle = [&] {
    if (std::exchange(owes_unknown, false)) symbols.push_back({unknown_id_});
  };
  for (size_t at = 0; at < word.size();) {
    const std::string_view character = character_at(word, at);
    at += character.size();
    if (const Token* token = find(character)) {
      settle();
      symbols.push_back({token->id});
    } else if (std::ranges::none_of(character,
                                    [&](unsigned char byte) { return byte_ids_[byte] == kNone; })) {
      for (const unsigned char byte : character) symbols.push_back({byte_ids_[byte]});
    } else {
      if (!rules_.fuses_unknown) settle();
      owes_unknown = unknown_id_ != kNone;
    }
  }
  settle();
  return symbols;
}

std::optional<BytePairModel::Merge> BytePairModel::merge_of(int32_t left, int32_t right,
                                                            std::string_view both) const {
  if (rules_.merges_by_score) {
    const Token* token = find_spelled(both);
    return token != nullptr ? std::optional(Merge{-token->score, token->id}) : std::nullopt;
  }
  const auto found = merges_.find(pair_key(left, right));
  return found != merges_.end() ? std::optional(found->second) : std::nullopt;
}

// A linked list and a heap keep a long run of one character from taking quadratic time.
void BytePairModel::merge(std::string_view word, std::vector<int64_t>& ids) const {
  std::vector<Symbol> symbols = rules_.falls_back_last ? plain_symbols(word)
                                : rules_.is_byte_level ? byte_symbols(word)
                                                       : character_symbols(word);
  const auto count = static_cast<int32_t>(symbols.size());
  symbols.push_back({kNone, static_cast<int32_t>(word.size())});  // past the last one
  for (int32_t i = 0; i <= count; ++i) {
    symbols[i].previous = i - 1;
    symbols[i].next = i + 1;
  }
  const auto text_between = [&](int32_t first, int32_t end) {
    return word.substr(symbols[first].begin, symbols[end].begin - symbols[first].begin);
  };

  struct Candidate {
    Merge merge;
    int32_t left;
    int32_t end;  // the symbol after the pair
    bool operator<(const Candidate& other) const {
      return std::pair(merge.rank, left) > std::pair(other.merge.rank, other.left);
    }
  };
  std::priority_queue<Candidate> candidates;
  const auto offer = [&](int32_t left) {
    if (left < 0 || symbols[left].next >= count) return;
    const Symbol& right = symbols[symbols[left].next];
    if (const auto found = merge_of(symbols[left].id, right.id, text_between(left, right.next)))
      candidates.push({*found, left, right.next});
  };
  for (int32_t i = 0; i < count; ++i) offer(i);

  while (!candidates.empty()) {
    const auto [found, left, end] = candidates.top();
    candidates.pop();
    const int32_t right = symbols[left].next;
    if (right >= count || symbols[right].next != end) continue;  // one of the two has changed
    symbols[left].id = found.result;
    symbols[left].next = end;
    symbols[end].previous = left;
    symbols[right].next = count;
    offer(symbols[left].previous);
    offer(left);
  }
  for (int32_t i = 0; i < count; i = symbols[i].next) {
    if (symbols[i].id != kNone) {
      ids.push_back(symbols[i].id);
      continue;
    }
    for (const unsigned char byte : text_between(i, symbols[i].next)) {
      if (byte_ids_[byte] != kNone) ids.push_back(byte_ids_[byte]);
    }
  }
}

void BytePairModel::encode(std::string_view word, std::vector<int64_t>& ids) const {
  using enum Rules::WholeWords;
  if (rules_.whole_words == always ||
      (rules_.whole_words == of_line_ends && word.find_first_not_of('\n') == word.npos)) {
    if (const Token* token = find_spelled(word)) return ids.push_back(token->id);
  }
  // SentencePiece's word is a whole text. No merge can join two bytes that no token has side by
  // side, so cutting there changes nothing, and keeps the heap small.
  size_t begin = 0;
  if (can_cut_words_) {
    for (size_t at = 0; at < word.size(); at += character_at(word, at).size()) {
      if (at == 0 || adjacent_bytes_[byte_pair_before(word, at)]) continue;
      merge(word.substr(begin, at - begin), ids);
      begin = at;
    }
  }
  merge(word.substr(begin), ids);
}

}  // namespace kvlens
