#include <fmt/format.h>

#include <cmath>
#include <numeric>
#include <random>

#include "core/base/token_ranges.h"
#include "core/measure/calibration/fit_text.h"
#include "core/measure/calibration/later_positions.h"
#include "core/measure/tuning/goal.h"
#include "core/measure/tuning/text_split.h"
#include "core/model/corpus/records.h"
#include "core/plan/preset/plan.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

using testing::ElementsAre;

/// Each id is its own place in the corpus.
void add_counted(Corpus& corpus, int64_t size, std::vector<TokenRange> replies = {}) {
  std::vector<int64_t> ids(size);
  std::iota(ids.begin(), ids.end(), corpus.size());
  CorpusDocument document{fmt::format("d{}", corpus.documents.size()), {}};
  if (!replies.empty()) document.prompt = Prompt{document.name, {}};
  document.replies = std::move(replies);
  corpus.add(std::move(document), ids);
}

Corpus random_corpus(std::mt19937_64& random, int64_t documents) {
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
  Corpus corpus{"random"};
  const bool are_chats = random() % 2 == 0;
  for (int64_t i = 0; i < documents; ++i) {
    const int64_t prompt = up_to(300);
    const int64_t size = prompt + 16 + up_to(300);
    are_chats ? add_counted(corpus, size, {{prompt, size}}) : add_counted(corpus, size + 128);
  }
  return corpus;
}

TEST(Corpus, EachWindowStartsWithTheBosPrefixAndNoTokenIsLost) {
  Corpus corpus;
  corpus.add({"", {}, 1}, {9, 1, 2, 3, 4, 5, 6, 7, 8});
  std::vector<std::vector<int64_t>> windows;
  for (const TokenRange piece : corpus.pieces(corpus.all(), 4))
    windows.push_back(corpus.window(piece).ids);
  EXPECT_THAT(windows,
              ElementsAre(ElementsAre(9, 1, 2, 3), ElementsAre(9, 4, 5, 6), ElementsAre(9, 7, 8)));
}

TEST(Corpus, AChatScoresWhatPredictsItsRepliesAndPrefillsTheRest) {
  Corpus corpus;
  add_counted(corpus, 5);
  add_counted(corpus, 20, {{4, 8}, {15, 19}});
  const Window window = corpus.window(corpus.documents[1].tokens);
  EXPECT_THAT(window.scored, ElementsAre(TokenRange{3, 7}, TokenRange{14, 18}));
  // A reply's last token comes back with the next request.
  EXPECT_THAT(window.prefills,
              ElementsAre(TokenRange{0, 4}, TokenRange{7, 15}, TokenRange{18, 20}));
  EXPECT_EQ(corpus.scored_count(corpus.all()), 5 + 8);
  EXPECT_THAT(corpus.pieces({2, 25}, 10), ElementsAre(TokenRange{2, 5}, TokenRange{5, 15}));
  EXPECT_THAT(corpus.pieces({7, 25}, 10), ElementsAre());
}

TEST(Corpus, NoWindowHoldsTwoDocuments) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    std::mt19937_64 random(seed);
    const Corpus corpus = random_corpus(random, 6);
    const int64_t length = 2 + static_cast<int64_t>(random() % 500);
    for (const TokenRange piece : corpus.pieces(corpus.all(), length)) {
      const std::vector<int64_t> ids = corpus.window(piece).ids;
      EXPECT_LE(std::ssize(ids), length);
      EXPECT_EQ(corpus.document_at(ids.front()).name, corpus.document_at(ids.back()).name) << seed;
    }
  }
}

TEST(TextSplit, FittingSearchingAndJudgingGetDifferentDocuments) {
  ModelFiles model;
  model.config.shape.context = 4096;
  for (uint64_t seed = 0; seed < 300; ++seed) {
    std::mt19937_64 random(seed);
    const Corpus corpus = random_corpus(random, 3 + static_cast<int64_t>(random() % 40));
    const TextSplit split = TextSplit::of(corpus, 256, seed % 2 == 0 ? 0 : 2048).value();
    EXPECT_LE(corpus.next_document(split.trials.end), split.refinement.begin) << seed;
    EXPECT_LE(corpus.next_document(split.refinement.end), split.held_out.begin) << seed;
    for (const TokenRange part : {split.trials, split.refinement, split.held_out})
      EXPECT_GE(corpus.scored_count(part), kFewestTrialTokens) << seed;
    if (corpus.size() - corpus.next_document(split.held_out.end) < 256) continue;
    EXPECT_EQ(fit_text_for(corpus, split.held_out.end, 0, model).taken.begin,
              corpus.next_document(split.held_out.end));
  }
}

TEST(TextSplit, AShortCorpusStillSparesDocumentsForTheCalibration) {
  ModelFiles model;
  model.config.shape.context = 4096;
  for (int64_t documents = 8; documents < 20; ++documents) {
    Corpus chats;
    for (int64_t i = 0; i < documents; ++i) add_counted(chats, 400, {{100, 400}});
    TextSplit split = TextSplit::of(chats, 2048).value();
    const TokenRange taken = fit_text_beside(split, chats, 2048, model).taken;
    EXPECT_GE(taken.size(), 256) << documents;
    EXPECT_LE(split.held_out.end, taken.begin) << documents;
    EXPECT_GE(chats.scored_count(split.held_out), kFewestTrialTokens) << documents;
  }
}

TEST(TextSplit, OneTextIsCutInThreeButOneChatIsNot) {
  Corpus text;
  add_counted(text, 5000);
  const TextSplit split = TextSplit::of(text, 256).value();
  EXPECT_EQ(split.refinement, (TokenRange{256, 768}));
  EXPECT_EQ(split.held_out, (TokenRange{768, 1280}));
  Corpus chat;
  add_counted(chat, 5000, {{10, 5000}});
  EXPECT_FALSE(TextSplit::of(chat, 256));
}

TEST(LaterPositions, AreWhatRopeGivesThere) {
  // (1, 0) in each pair before RoPE is (cos, sin) after it.
  const Rope rope = plain_rope(8);
  const auto expected = [&](int64_t position, int64_t channel) {
    const double angle = static_cast<double>(position) * rope.frequencies[channel % 4];
    return channel < 4 ? std::cos(angle) : std::sin(angle);
  };
  const Tensor keys = host_tensor(DType::float32, {2, 100, 8});
  transform(keys, [&](float, int64_t, int64_t token, int64_t channel) {
    return static_cast<float>(expected(token, channel));
  });
  const std::array samples{FitSample{keys}};
  EXPECT_TRUE(at_later_positions(samples, rope, 100).empty());
  EXPECT_TRUE(at_later_positions(samples, {}, 8192).empty());
  const std::vector<FitSample> later = at_later_positions(samples, rope, 8192);
  EXPECT_EQ(later.back().first_position + later.back().cache.extent.tokens, 8192);
  for (const FitSample& block : later) {
    for (int64_t channel = 0; channel < 8; ++channel)
      EXPECT_NEAR(block.cache.at(1, 2, channel), expected(block.first_position + 2, channel), 1e-5);
  }
}

TEST(Prefill, ReadsItsOwnChunksUnquantizedUnlessTheyAreShort) {
  const std::vector<TokenRange> requests{{0, 5}, {20, 45}, {60, 62}};
  EXPECT_THAT(Prefill().exact_chunks(requests), ElementsAre());
  EXPECT_THAT((Prefill{10, 6}.exact_chunks(requests)),
              ElementsAre(TokenRange{0, 5}, TokenRange{20, 30}, TokenRange{30, 40}));
}

TEST(Records, AreFoundWithTheirLinesHoweverTheyAreLaidOut) {
  const auto names = [](const char* file, const char* content, bool is_cut = false) {
    const TextFile text{file, content, is_cut};
    std::vector<std::string> all;
    for (const Record& record : records_of(text)) all.push_back(record.name);
    return all;
  };
  EXPECT_THAT(names("a.jsonl", "{\"text\": \"}\"}\n\n{\"text\":\n\"\\\"\"}"),
              ElementsAre("a.jsonl:1", "a.jsonl:3"));
  EXPECT_THAT(names("a.json", "[\n{\"text\": \"a\"}, {\"text\": \"b\"}\n]"),
              ElementsAre("a.json:2 (item 1)", "a.json:2 (item 2)"));
  EXPECT_THAT(names("a.txt", "{\"text\": \"a\"}\n{\"text\": \"b", true), ElementsAre("a.txt:1"));
  EXPECT_THAT(names("a.txt", "{ a brace starts this prose }\nand more"), ElementsAre("a.txt"));
}

}  // namespace
}  // namespace kvlens::test
