#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/base/json.h"

namespace kvlens {

/// What SentencePiece writes for a space.
constexpr std::string_view kMetaspace = "\u2581";

/// The `model` of a BPE tokenizer.json: turns one word into ids.
class BytePairModel {
 public:
  /// Merging starts from a word's bytes if it is `byte_level`, and else from its characters.
  BytePairModel(const Json& model, bool byte_level);

  void encode(std::string_view word, std::vector<int64_t>& ids) const;
  /// What a token stands for; empty if the vocabulary lacks it.
  std::string bytes_of(int64_t id) const;

 private:
  struct Merge {
    int32_t rank;
    int32_t result;
  };

  std::vector<int32_t> byte_tokens(std::string_view word) const;
  std::vector<int32_t> character_tokens(std::string_view word) const;
  const Merge* find_merge(int32_t left, int32_t right) const;

  std::unordered_map<std::string, int32_t> vocabulary_;
  std::unordered_map<int64_t, std::string> spellings_;
  std::unordered_map<uint64_t, Merge> merges_;
  std::array<int32_t, 256> byte_ids_{};  // -1 where the vocabulary lacks the byte
  int32_t unknown_id_ = -1;
  bool byte_level_;
  bool fuse_unknown_;
  bool whole_words_first_;
};

}  // namespace kvlens
