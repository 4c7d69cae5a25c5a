#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace kvlens {

/// Tokens such as `<|im_start|>`, which are cut out of the text whole before it is split.
class AddedTokens {
 public:
  enum class Rules {
    tokenizers,  ///< of two that overlap, the first wins; any white space can be absorbed
    llama_cpp    ///< the longer wins; only ASCII's white space can be absorbed
  };
  struct Token {
    int64_t id;
    bool absorbs_space_before = false;
    bool absorbs_space_after = false;
  };

  explicit AddedTokens(Rules rules = Rules::tokenizers) : rules_(rules) {}

  /// `content` is the token as it appears in the text that will be searched.
  void add(const std::string& content, Token token);

  /// Goes through `text` in order: appends each added token to `ids`, and hands the stretches
  /// between them to `plain`.
  void split(std::string_view text, std::vector<int64_t>& ids,
             const std::function<void(std::string_view)>& plain) const;

 private:
  struct Match {
    size_t begin;
    size_t size;
    const Token* token;
  };

  /// In the text's order, and none overlaps another.
  std::vector<Match> matches_in(std::string_view text) const;

  Rules rules_;
  std::map<std::string, Token, std::less<>> tokens_;
  std::array<std::vector<size_t>, 256> sizes_by_first_byte_;  // descending
};

}  // namespace kvlens
