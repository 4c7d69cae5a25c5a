#pragma once

#include <memory>

#include "core/model/corpus/chats.h"
#include "core/model/corpus/corpus.h"

namespace kvlens {

class Tokenizer;

/// What a corpus needs of a model.
struct CorpusModel {
  std::string name;
  int64_t vocabulary = 0;
  int64_t context = 0;
  std::shared_ptr<const Tokenizer> tokenizer{};   ///< may be null for token ids
  std::function<ChatTemplate()> chat_template{};  ///< called at the first chat
};

/// Reading stops once a corpus has its tokens, its scored ones and its documents.
struct CorpusNeed {
  int64_t tokens = 0;
  int64_t scored = 0;  ///< or eight times as many tokens, with an eighth of these
  int64_t documents = 0;
  /// Long files share so many first tokens, and go on after all the other documents.
  int64_t shared = 0;
};

/// Takes a document of each file in turn. A greater need gives the same corpus, and more after it.
Corpus read_corpus(std::span<const TextFile> files, const CorpusModel& model, CorpusNeed need,
                   bool scores_prompts, const Progress& progress);

/// Of a JSON list of ids, a list of such lists, or objects that have either as `input_ids`.
Corpus read_token_ids(const std::filesystem::path& file, const CorpusModel& model);

}  // namespace kvlens
