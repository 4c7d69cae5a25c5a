#include "core/measure/replies/prompts.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/portable.h"
#include "core/model/tokenizer/tokenizer.h"

namespace kvlens {
namespace {

constexpr int64_t kOpeningTokens = 128;
constexpr int64_t kSpareDocuments = 8;

}  // namespace

CorpusNeed need_for_prompts(int count) {
  return {.tokens = count * kOpeningTokens + kSpareTokens, .documents = count + kSpareDocuments};
}

Prompts prompts_of(const Corpus& corpus, int count, int64_t longest, const ModelFiles& model) {
  const Tokenizer& tokenizer = model.required_tokenizer("generating replies");
  Prompts prompts{.stop_ids = corpus.stop_ids};
  std::ranges::copy(stop_ids_in(Json::parse(model.config_text, "the model's config")),
                    std::back_inserter(prompts.stop_ids));
  const auto passages_each = ceil_div<int64_t>(count, std::ssize(corpus.documents));
  int too_long = 0;
  for (const CorpusDocument& document : corpus.documents) {
    const int64_t wanted = count - std::ssize(prompts.all);
    if (wanted == 0) break;
    if (document.prompt) {
      const bool fits =
          std::ssize(document.prompt->ids) <= longest && !document.prompt->ids.empty();
      if (fits) prompts.all.push_back(*document.prompt);
      too_long += fits ? 0 : 1;
      prompts.are_chats = true;
      prompts.corpus_end = document.tokens.end;
      continue;
    }
    std::vector<TokenRange> passages =
        corpus.pieces(document.tokens, std::min(kOpeningTokens, longest));
    passages.resize(std::min({std::ssize(passages), passages_each, wanted}));
    for (const TokenRange passage : passages) {
      prompts.all.push_back(
          {passages.size() > 1 ? fmt::format("{}, from token {}", document.name,
                                             passage.begin - document.tokens.begin)
                               : document.name,
           corpus.window(passage).ids,
           tokenizer.bytes_of(std::span(corpus.ids).subspan(passage.begin, passage.size()))});
      prompts.corpus_end = passage.end;
    }
  }
  if (prompts.all.empty()) {
    throw InputError(
        "{}: every prompt has over {} tokens, which leaves no room for its reply; use a longer "
        "context or shorter replies",
        corpus.name, longest);
  }
  if (too_long > 0)
    prompts.notes.push_back(fmt::format(
        "{} of the prompts had over {} tokens. They leave no room for a reply, and were skipped.",
        too_long, longest));
  if (!prompts.are_chats)
    prompts.notes.push_back(fmt::format(
        "There are no chats in {}, so the model continues passages of it.", corpus.name));
  return prompts;
}

}  // namespace kvlens
