#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace kvlens {

/// What SentencePiece writes for a space.
constexpr std::string_view kMetaspace = "\u2581";

/// As a byte-level vocabulary spells them: each byte is one visible character.
std::string spelled_bytes(std::string_view bytes);

/// Turns one word into ids, by merging pairs of neighbours.
class BytePairModel {
 public:
  struct Token {
    std::string text;
    int32_t id;
    float score = 0;
  };
  struct Rules {
    enum class WholeWords { never, always, of_line_ends };

    /// Merging starts from a word's bytes, and not from its characters.
    bool is_byte_level = false;
    /// Any two merge that spell a token, the highest score first, as in SentencePiece and tiktoken.
    /// Otherwise only those of `add_merge` do, the lowest rank first.
    bool merges_by_score = false;
    /// A character that the vocabulary lacks becomes tokens such as `<0x0A>`.
    bool has_byte_fallback = false;
    /// It does so, or is dropped, only after merging, as in llama.cpp. `merges_by_score` needs it.
    bool falls_back_last = false;
    bool fuses_unknown = false;
    /// Which words are not merged at all if they are a token.
    WholeWords whole_words = WholeWords::never;
  };

  BytePairModel(std::vector<Token> tokens, Rules rules);
  BytePairModel(const BytePairModel&) = delete;  // its index points into its tokens
  BytePairModel& operator=(const BytePairModel&) = delete;

  /// False if the vocabulary lacks a part or the whole. It replaces an earlier rank of that pair.
  bool add_merge(std::string_view left, std::string_view right, int32_t rank);
  /// False if the vocabulary lacks it.
  bool set_unknown(std::string_view text);

  void encode(std::string_view word, std::vector<int64_t>& ids) const;
  /// What a token stands for; empty if the vocabulary lacks it.
  std::string bytes_of(int64_t id) const;

 private:
  static constexpr int32_t kNone = -1;

  struct Merge {
    float rank;
    int32_t result;
  };
  /// Of a linked list. `begin` is its offset in the word, and is kept only if `falls_back_last`.
  struct Symbol {
    int32_t id;
    int32_t begin = 0;
    int32_t previous = 0;
    int32_t next = 0;
  };

  const Token* find(std::string_view text) const;
  /// The same for a part of a word.
  const Token* find_spelled(std::string_view part) const;
  std::vector<Symbol> plain_symbols(std::string_view word) const;
  std::vector<Symbol> byte_symbols(std::string_view word) const;
  std::vector<Symbol> character_symbols(std::string_view word) const;
  std::optional<Merge> merge_of(int32_t left, int32_t right, std::string_view both) const;
  void merge(std::string_view word, std::vector<int64_t>& ids) const;

  Rules rules_;
  std::vector<Token> tokens_;  // by id
  std::unordered_map<std::string_view, const Token*> by_text_;
  std::unordered_map<uint64_t, Merge> merges_;
  std::array<int32_t, 256> byte_ids_{};  // `kNone` where the vocabulary lacks the byte
  std::bitset<65536> adjacent_bytes_;    // the pairs that some token has
  int32_t unknown_id_ = kNone;
  bool can_cut_words_ = false;  // between bytes that are not `adjacent_bytes_`
};

}  // namespace kvlens
