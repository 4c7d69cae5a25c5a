#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/base/attention.h"

namespace kvlens {

/// What a model is asked, for it to generate a reply.
struct Prompt {
  std::string name;
  std::vector<int64_t> ids;
  std::string question{};  ///< its end, for people
  std::string tools{};     ///< that it offers, as JSON; may be empty
};

/// A text, or a chat. Its ranges count the corpus's tokens.
struct CorpusDocument {
  std::string name;
  TokenRange tokens;
  int64_t bos_prefix = 0;  ///< how many of its first ids the tokenizer puts before every text
  /// With these two, it is a chat: a server prefills all but the replies, and decodes those.
  std::optional<Prompt> prompt{};
  std::vector<TokenRange> replies{};
};

/// Tokens that the model reads with one cache.
struct Window {
  std::vector<int64_t> ids;
  std::vector<TokenRange> scored{};    ///< the positions whose predictions count
  std::vector<TokenRange> prefills{};  ///< each is one request's new prompt tokens

  /// All of it is decoded, and scored.
  static Window of_text(std::vector<int64_t> ids);
};

/// Tokenized documents, one after another. No window holds more than one.
struct Corpus {
  std::string name;  ///< for people
  std::vector<int64_t> ids{};
  std::vector<CorpusDocument> documents{};
  bool scores_prompts = false;  ///< and not only the replies
  bool is_whole = true;         ///< else its files have more
  bool is_built_in = false;
  std::vector<int64_t> stop_ids{};  ///< that end a reply

  int64_t size() const { return std::ssize(ids); }
  TokenRange all() const { return {0, size()}; }
  /// The ranges of `document` count its own tokens.
  void add(CorpusDocument document, const std::vector<int64_t>& own_ids);
  const CorpusDocument& document_at(int64_t token) const;
  bool has_chats() const;

  /// Cuts `range` at its documents' ends, and into the fewest pieces whose windows have at most
  /// `length` tokens. A chat has one piece, from its start, as no server would read it otherwise.
  std::vector<TokenRange> pieces(TokenRange range, int64_t length) const;
  /// Of one piece. A model predicts badly without its BOS prefix, so a later piece repeats that.
  Window window(TokenRange piece) const;

  /// The tokens whose predictions of the next one count.
  std::vector<TokenRange> scored(TokenRange within) const;
  int64_t scored_count(TokenRange within) const;
  /// The shortest start of `within` that has `count` scored tokens. Where prompts are long, it
  /// makes do with fewer, down to an eighth, so as to stay near twice that length.
  TokenRange start_with(int64_t count, TokenRange within) const;
  /// The start of the first document from this token on, or the corpus's end.
  int64_t next_document(int64_t token) const;
  /// The latest start of a document that leaves `count` scored tokens before `end`, and some before
  /// itself; or else the earliest that leaves some before itself; or else `end`.
  int64_t start_leaving(int64_t count, int64_t end) const;
};

}  // namespace kvlens
