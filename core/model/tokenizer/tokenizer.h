#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/base/json.h"
#include "core/base/progress.h"
#include "core/base/regex.h"
#include "core/model/tokenizer/added_tokens.h"
#include "core/model/tokenizer/byte_pair.h"

namespace kvlens {

/// A BPE tokenizer from a tokenizer.json, byte-level or as SentencePiece makes them. Any other kind
/// is refused by name.
class Tokenizer {
 public:
  explicit Tokenizer(const Json& file);

  /// The ids of UTF-8 text, with the special tokens that the file's template adds.
  std::vector<int64_t> encode(std::string_view text, const Progress& progress = {}) const;
  /// The same without them.
  std::vector<int64_t> encode_bare(std::string_view text, const Progress& progress = {}) const;
  /// Those that it puts first.
  const std::vector<int64_t>& prefix() const { return prefix_; }
  /// What a token stands for, which may be part of a character.
  std::string bytes_of(int64_t id) const;
  std::string bytes_of(std::span<const int64_t> ids) const;

 private:
  /// One pre-tokenizer. It cuts a piece at the matches of its pattern.
  struct Splitter {
    enum class Match { stands_alone, ends_a_piece, starts_a_piece };

    std::optional<Regex> pattern;
    Match match = Match::stands_alone;
    std::string space = " ";  ///< what it writes for one
    bool adds_leading_space = false;
    bool only_at_start = false;  ///< of the whole text
  };

  void read_normalizer(const Json& normalizer);
  void read_pre_tokenizer(const Json& pre_tokenizer);
  static Splitter read_split(const Json& step);
  static Splitter read_metaspace(const Json& step);
  void read_post_processor(const Json& processor);
  std::string normalized(std::string_view text) const;
  void encode_piece(std::string_view piece, size_t splitter, bool starts_text,
                    std::vector<int64_t>& ids, const Progress& progress) const;

  bool byte_level_ = false;
  std::optional<BytePairModel> model_;
  std::vector<std::function<std::string(std::string_view)>> normalizers_;
  AddedTokens raw_tokens_;
  AddedTokens normalized_tokens_;
  std::unordered_map<int64_t, std::string> added_contents_;
  std::vector<Splitter> splitters_;
  std::vector<int64_t> prefix_;
  std::vector<int64_t> suffix_;
};

}  // namespace kvlens
