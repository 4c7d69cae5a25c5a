#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kvlens {

/// What a GGUF's `tokenizer.ggml.pre` stands for, as the file holds only that name.
struct PreTokenizer {
  std::vector<std::string_view> names;
  /// Each cuts the pieces of the one before. They split as llama.cpp does, which for some models is
  /// not quite as their tokenizer.json does.
  std::vector<std::string> patterns;
  bool takes_whole_words = false;  ///< a word that is a token is not merged
  bool adds_bos = false;           ///< unless the file says otherwise
};

/// Null if it is not known.
const PreTokenizer* find_pre_tokenizer(std::string_view name);

}  // namespace kvlens
