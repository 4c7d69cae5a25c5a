#pragma once

#include "core/model/forward/model_request.h"

namespace kvlens {

struct Prompts {
  std::vector<Prompt> all{};
  bool are_chats = false;  ///< at least some
  int64_t corpus_end = 0;  ///< of the tokens that they come from
  std::vector<int64_t> stop_ids{};
  std::vector<std::string> notes{};
};

/// One for each chat, and passages to go on from for a plain text. None has over `longest` tokens.
/// Throws `InputError` if there is none.
Prompts prompts_of(const Corpus& corpus, int count, int64_t longest, const ModelFiles& model);
/// What a corpus must have for so many, and for fits after them.
CorpusNeed need_for_prompts(int count);

}  // namespace kvlens
