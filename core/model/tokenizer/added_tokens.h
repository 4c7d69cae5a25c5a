#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/json.h"

namespace kvlens {

/// Tokens such as `<|im_start|>`, which are cut out of the text whole before it is split.
class AddedTokens {
 public:
  /// `content` is the token as it appears in the text that will be searched.
  void add(std::string content, const Json& entry);

  /// Goes through `text` in order: appends each added token to `ids`, and hands the stretches
  /// between them to `plain`.
  void split(std::string_view text, std::vector<int64_t>& ids,
             const std::function<void(std::string_view)>& plain) const;

 private:
  struct Token {
    std::string content;
    int64_t id;
    bool absorbs_space_before;
    bool absorbs_space_after;
  };

  std::array<std::vector<Token>, 256> by_first_byte_;  // longest first
};

}  // namespace kvlens
