#pragma once

#include <memory>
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

constexpr size_t kMostAddedTokens = 65536;

/// One pre-tokenizer. It cuts a piece at the matches of its pattern.
struct Splitter {
  enum class Match { stands_alone, ends_a_piece, starts_a_piece, is_all_that_is_kept };

  std::optional<Regex> pattern;
  Match match = Match::stands_alone;
  std::string space = " ";  ///< what it writes for one
  bool adds_leading_space = false;
  bool only_at_start = false;  ///< of the whole text
};

/// GPT-2's split into words, which many others use.
constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// Compiles a pattern that was written for Oniguruma or Rust, as those of tokenizers are.
Regex word_pattern(std::string_view pattern);

/// What a tokenizer does to a text, in order. Each file format has a reader that fills it in.
struct TokenizerSteps {
  AddedTokens raw_tokens{};
  std::vector<std::function<std::string(std::string_view)>> normalizers{};
  AddedTokens normalized_tokens{};
  std::vector<Splitter> splitters{};
  std::shared_ptr<const BytePairModel> model{};
  std::vector<int64_t> prefix{};
  std::vector<int64_t> suffix{};
  std::unordered_map<int64_t, std::string> added_contents{};

  /// Throws `InputError` if the text grows beyond reason.
  std::string normalized(std::string_view text) const;
};

/// A BPE tokenizer, byte-level or as SentencePiece makes them.
class Tokenizer {
 public:
  explicit Tokenizer(TokenizerSteps steps) : steps_(std::move(steps)) {}
  /// From a tokenizer.json. Any other kind of tokenizer is refused by name.
  explicit Tokenizer(const Json& file);

  /// The ids of UTF-8 text, with the special tokens that the file's template adds.
  std::vector<int64_t> encode(std::string_view text, const Progress& progress = {}) const;
  /// The same without them.
  std::vector<int64_t> encode_bare(std::string_view text, const Progress& progress = {}) const;
  /// Those that it puts first.
  const std::vector<int64_t>& prefix() const { return steps_.prefix; }
  bool is_added(int64_t id) const { return steps_.added_contents.contains(id); }
  /// What a token stands for, which may be part of a character.
  std::string bytes_of(int64_t id) const;
  std::string bytes_of(std::span<const int64_t> ids) const;

 private:
  void encode_piece(std::string_view piece, size_t splitter, bool starts_text,
                    std::vector<int64_t>& ids, const Progress& progress) const;

  TokenizerSteps steps_;
};

}  // namespace kvlens
