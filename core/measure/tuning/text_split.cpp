#include "core/measure/tuning/text_split.h"

#include <algorithm>

#include "core/measure/tuning/goal.h"

namespace kvlens {
namespace {

/// Whole plans are few and close together, so they are judged on at least this many tokens.
constexpr int64_t kTokensForPlans = 512;

int64_t tokens_for_plans(int64_t trials) {
  return trials * std::max<int64_t>(kTokensForPlans / trials, 1);
}

/// The rest of a chat cannot be read without its start.
int64_t readable_count(const Corpus& corpus, TokenRange part) {
  int64_t count = 0;
  for (const TokenRange piece : corpus.pieces(part, kMaxTokens))
    count += corpus.scored_count(piece);
  return count;
}

}  // namespace

std::optional<TextSplit> TextSplit::of(const Corpus& corpus, int64_t tokens, int64_t held_out,
                                       int64_t end) {
  end = std::min(end, corpus.size());
  const int64_t total = corpus.scored_count({0, end});
  const int64_t trials = std::min(tokens, total / kParts);
  if (trials < kFewestTrialTokens) return std::nullopt;
  const int64_t rest = std::min(tokens_for_plans(trials), (total - trials) / 2);
  held_out = std::max(held_out, rest);
  const auto has_in_each_part = [&](const TextSplit& split, int64_t count) {
    return std::ranges::all_of(
        std::array{split.trials, split.refinement, split.held_out},
        [&](TokenRange part) { return readable_count(corpus, part) >= count; });
  };

  // Each part leaves documents for those after it: enough to fill them, or else at least one.
  const int64_t least = std::max<int64_t>(kFewestTrialTokens, corpus.has_chats() ? 0 : trials / 2);
  for (const int64_t left : {rest, least}) {
    const int64_t last_start = corpus.start_leaving(left, end);
    TextSplit split{corpus.start_with(trials, {0, corpus.start_leaving(left, last_start)}),
                    {},
                    {},
                    trials < tokens};
    split.refinement =
        corpus.start_with(rest, {corpus.next_document(split.trials.end), last_start});
    split.held_out = corpus.start_with(held_out, {corpus.next_document(split.refinement.end), end});
    if (has_in_each_part(split, least)) return split;
  }
  TextSplit split{corpus.start_with(trials, {0, end}), {}, {}, trials < tokens};
  split.refinement = corpus.start_with(rest, {split.trials.end, end});
  split.held_out = corpus.start_with(held_out, {split.refinement.end, end});
  return has_in_each_part(split, kFewestTrialTokens) ? std::optional(split) : std::nullopt;
}

int64_t TextSplit::most_tokens(int64_t tokens, int64_t held_out) {
  return tokens + tokens_for_plans(tokens) + std::max(held_out, tokens_for_plans(tokens));
}

FitText fit_text_beside(TextSplit& split, const Corpus& corpus, int64_t tokens,
                        const ModelFiles& model) {
  FitText text = fit_text_for(corpus, split.held_out.end, split.trials.size(), model);
  const int64_t start = text.taken.begin;
  if (start == 0 || start >= split.held_out.end) return text;
  if (const std::optional<TextSplit> earlier = TextSplit::of(corpus, tokens, 0, start))
    split = *earlier;
  else if (model.tokenizer)
    return built_in_fit_text(corpus, model);
  return text;
}

}  // namespace kvlens
