#include "core/measure/calibration/fit_text.h"

#include <algorithm>

#include "core/plan/fit/text_overlap.h"

namespace kvlens {
namespace {

constexpr int64_t kUsualFitTokens = 2048;
constexpr int64_t kFewestFitTokens = 256;
/// With long prompts, a fit reads on until it has seen some of a reply.
constexpr int64_t kMostFitTokens = 4096;
/// So that the judged tokens' overlap with what follows them stops short of them.
constexpr int64_t kGap = TextOverlap::kWindow;

FitText start_of(const Corpus& corpus, TokenRange range, const ModelFiles& model) {
  const int64_t with_reply = corpus.start_with(kFewestFitTokens, range).size();
  range.end =
      std::min(range.end, range.begin + std::clamp(with_reply, kUsualFitTokens, kMostFitTokens));
  FitText text{corpus.name, {}, range};
  for (const TokenRange piece : corpus.pieces(range, model.config.shape.context))
    text.documents.push_back(corpus.window(piece).ids);
  return text;
}

/// Empty if too little of the corpus can be spared.
TokenRange spare_range(const Corpus& corpus, int64_t judged_end) {
  const int64_t end = corpus.size();
  if (const int64_t next = corpus.next_document(judged_end); end - next >= kFewestFitTokens)
    return {next, end};
  if (!corpus.has_chats() && end - judged_end >= kFewestFitTokens + kGap)
    return {judged_end + kGap, end};
  const int64_t last_quarter = corpus.next_document(judged_end - judged_end / 4);
  return end - last_quarter >= kFewestFitTokens ? TokenRange{last_quarter, end} : TokenRange();
}

}  // namespace

FitText built_in_fit_text(const Corpus& corpus, const ModelFiles& model) {
  const TextOverlap judged(corpus.ids);
  const auto start_of_text = [&](std::string_view words, const char* name) {
    const Corpus whole = model.tokenized(words, name);
    const int64_t size = std::min({whole.size(), kUsualFitTokens, model.config.shape.context});
    return FitText{name, {whole.window({0, size}).ids}};
  };
  const auto first_overlap = [&](const FitText& text) {
    const std::vector<TokenRange> seen =
        judged.seen_by(std::array{TextOverlap(text.documents[0]).fingerprint()});
    return seen.empty() ? corpus.size() : seen.front().begin;
  };
  FitText sample = start_of_text(sample_text(), kSampleName);
  const int64_t clear_of_sample = first_overlap(sample);
  if (clear_of_sample == corpus.size()) return sample;
  FitText other = start_of_text(anthology_text(), kAnthologyName);
  return first_overlap(other) > clear_of_sample ? other : sample;
}

FitText fit_text_for(const Corpus& corpus, int64_t judged_end, int64_t spare,
                     const ModelFiles& model) {
  if (const TokenRange range = spare_range(corpus, judged_end);
      range.size() >= (corpus.is_built_in ? kUsualFitTokens : 1))
    return start_of(corpus, range, model);
  if (model.tokenizer) return built_in_fit_text(corpus, model);
  return start_of(corpus, {0, std::min(spare, model.config.shape.context)}, model);
}

}  // namespace kvlens
