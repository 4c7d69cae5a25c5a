#pragma once

#include <string>
#include <vector>

#include "core/base/attention.h"

namespace kvlens {

/// A tokenized text.
struct Passage {
  std::string name;  ///< for people
  std::vector<int64_t> ids;
  int64_t bos_prefix = 0;  ///< how many of the first ids the tokenizer puts before every text

  int64_t size() const { return std::ssize(ids); }

  /// These tokens as a text of their own. A model predicts badly without its BOS prefix, so a later
  /// part starts with that again.
  std::vector<int64_t> part(TokenRange range) const;
  /// Cuts `range` into the fewest ranges whose parts have at most `length` tokens.
  std::vector<TokenRange> windows(TokenRange range, int64_t length) const;
};

// Model-written texts, for when the user has none at hand.
/// About 600 tokens.
std::string_view sample_text();
/// About 10,000 tokens, which share nothing with the sample.
std::string_view anthology_text();
constexpr const char* kSampleName = "the model-written sample text";
constexpr const char* kAnthologyName = "the model-written anthology";

}  // namespace kvlens
