#include <cmath>
#include <random>
#include <set>

#include "core/measure/quality/cache_audit.h"
#include "core/measure/quality/evaluator.h"
#include "core/measure/quality/haystack.h"
#include "core/measure/quality/statistics.h"
#include "core/model/forward/fitted_plan.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

using testing::ElementsAre;

TEST(Statistics, McNemarIsTheTwoSidedBinomialTail) {
  EXPECT_EQ(mcnemar_p(0, 0), 1);
  EXPECT_EQ(mcnemar_p(7, 7), 1);
  EXPECT_NEAR(mcnemar_p(6, 0), 2.0 / 64, 1e-12);
  EXPECT_NEAR(mcnemar_p(2, 8), 2.0 * (1 + 10 + 45) / 1024, 1e-12);
  EXPECT_NEAR(mcnemar_p(4900, 5100), 0.0466, 1e-4);
}

TEST(Statistics, TheIntervalCoversTheMeanOfASeriesWhoseNeighboursAreAlike) {
  std::mt19937 random(1);
  int covered = 0;
  for (int series = 0; series < 200; ++series) {
    std::vector<double> values;
    while (values.size() < 2048)
      values.insert(values.end(), 8, std::exponential_distribution()(random));
    const Interval interval = bootstrap_interval(values);
    covered += interval.low < 1 && 1 < interval.high ? 1 : 0;
  }
  // Resampling single values would cover about half.
  EXPECT_GT(covered, 178);
  EXPECT_LT(covered, 199);
}

TEST(Statistics, AnOverflowIsNeverAveragedAway) {
  std::vector<double> values(50, 1);
  values[7] = INFINITY;
  EXPECT_EQ(quantile(values, 0.5), 1);
  EXPECT_EQ(quantile(values, 0.99), INFINITY);
  EXPECT_EQ(bootstrap_interval(values).high, INFINITY);
}

TEST(Passage, EachWindowStartsWithTheBosPrefixAndNoTokenIsLost) {
  const Passage passage{"", {9, 1, 2, 3, 4, 5, 6, 7, 8}, 1};
  std::vector<std::vector<int64_t>> windows;
  for (const TokenRange range : passage.windows({0, passage.size()}, 4))
    windows.push_back(passage.part(range));
  EXPECT_THAT(windows,
              ElementsAre(ElementsAre(9, 1, 2, 3), ElementsAre(9, 4, 5, 6), ElementsAre(9, 7, 8)));
}

TEST(Quality, KnowsWhichWindowsCutItsTextAlike) {
  for (const int64_t bos_prefix : {0, 1}) {
    const Passage passage{"", std::vector<int64_t>(10), bos_prefix};
    for (int64_t length = 2; length < 13; ++length) {
      const std::vector<TokenRange> windows = passage.windows({0, 10}, length);
      Baseline baseline;
      for (const TokenRange range : windows) {
        baseline.window_starts.push_back(std::ssize(baseline.ids));
        baseline.ids.resize(baseline.ids.size() + passage.part(range).size());
      }
      const Quality quality{{}, std::make_shared<Baseline>(baseline), {}};
      EXPECT_EQ(quality.window(), std::min<int64_t>(length, 10));
      for (int64_t other = 2; other < 30; ++other)
        EXPECT_EQ(quality.has_windows_of(other), passage.windows({0, 10}, other) == windows);
    }
  }
}

TEST(CacheAudit, CountsTheTokensThatSomeQueryReadsQuantized) {
  std::mt19937 random(2);
  const auto below = [&](int limit) { return static_cast<int64_t>(random() % limit); };
  for (int round = 0; round < 500; ++round) {
    const Keep keep{below(6), below(12), 1 + below(8)};
    const AttentionSpec spec{.window = below(16)};
    const int64_t length = 1 + below(60);
    std::set<int64_t> read;
    for (int64_t position = 0; position < length; ++position) {
      for (int64_t token = spec.visible(position).begin; token <= position; ++token) {
        if (keep.quantized(position + 1).contains(token)) read.insert(token);
      }
    }
    const int64_t cut = below(static_cast<int>(length));
    ASSERT_EQ(tokens_read_quantized(keep, spec, {0, cut}) +
                  tokens_read_quantized(keep, spec, {cut, length}),
              std::ssize(read));
  }
}

TEST(CacheAudit, ALayerWhoseCodecNeverRanIsAnError) {
  const Plan plan = resolve(preset("base: fp8\nignore: [0]"), model_shape(3));
  constexpr int64_t kValues = 10 * 8 * 128 * 2;
  CacheAudit honest(plan);
  honest.add({{0, kValues, kValues}}, plan, 10);
  EXPECT_NO_THROW(honest.check(plan));
  CacheAudit bypassed(plan);
  bypassed.add({{0, kValues, 0}}, plan, 10);
  EXPECT_THAT([&] { bypassed.check(plan); }, testing::ThrowsMessage<std::runtime_error>(
                                                 mentions("layer 2 quantized only 0 values")));
}

TEST(CacheAudit, NamesALayerByItsIndexInTheModel) {
  ModelShape hybrid = model_shape(8);
  std::erase_if(hybrid.layers.items(),
                [](const LayerShape& layer) { return to_int(layer.index) % 4 != 3; });
  const Plan plan = resolve(preset("base: fp8\nignore: [3]"), hybrid);
  CacheAudit audit(plan);
  audit.add({{0, 0}, CacheOverflow{LayerIndex{7}, Side::key, 0, 4}}, plan, 10);
  EXPECT_THAT([&] { audit.check(plan); }, testing::ThrowsMessage<std::runtime_error>(
                                              mentions("layer 7 quantized only 0 values")));
  EXPECT_THAT(audit.warnings(plan), testing::Contains(mentions("Overflow in layer 7")));
}

template <typename Items, typename Index>
constexpr bool kIndexes = requires(Items items, Index index) {
  items[index];
};
static_assert(kIndexes<FittedPlan, CacheSlot> && !kIndexes<FittedPlan, LayerIndex> &&
              !kIndexes<FittedPlan, size_t> && !kIndexes<ByLayer<int>, CacheSlot>);

TEST(CacheSlot, CountsOnlyTheLayersThatHaveACache) {
  ModelShape hybrid = model_shape(9);
  std::erase_if(hybrid.layers.items(),
                [](const LayerShape& layer) { return to_int(layer.index) % 4 != 3; });
  EXPECT_EQ(hybrid.layer_indices().size(), 9);
  EXPECT_THAT(hybrid.layers.indices(), ElementsAre(CacheSlot{0}, CacheSlot{1}));
  EXPECT_EQ(hybrid.slot_of(LayerIndex{7}), CacheSlot{1});
  for (const int uncached : {0, 1, 4, 8}) EXPECT_FALSE(hybrid.slot_of(LayerIndex{uncached}));

  FittedPlan plan(2);
  EXPECT_EQ(first_layer_to_run(plan, hybrid), LayerIndex{9});
  plan[CacheSlot{1}].is_null_trial = true;
  EXPECT_EQ(fmt::format("{}", first_layer_to_run(plan, hybrid)), "7");
}

TEST(Trials, StartNoLaterThanTheOwnerOfACacheThatTheyRead) {
  const ModelShape shape = read_model_shape(
      Json::parse(R"({"model_type": "gemma4_text", "num_hidden_layers": 12, "hidden_size": 64,
          "num_attention_heads": 4, "sliding_window_pattern": 4, "num_kv_shared_layers": 5})",
                  "config.json"),
      "m");
  // Layers 3 and 6 are the last of their kinds to own a cache.
  std::vector<int> starts;
  for (const CacheSlot slot : shape.layers.indices()) {
    FittedPlan plan(shape.layers.size());
    plan[slot].is_null_trial = true;
    starts.push_back(to_int(first_layer_to_run(plan, shape)));
  }
  EXPECT_THAT(starts, ElementsAre(0, 1, 2, 3, 3, 3, 3));
  EXPECT_EQ(first_layer_to_run(FittedPlan(shape.layers.size()), shape), LayerIndex{12});
}

TEST(ModelFiles, WhatNeedsATokenizerSaysSoIfThereIsNone) {
  ModelFiles model;
  model.config.shape = model_shape(2);
  EXPECT_THAT(input_error([&] { model.tokenized("words", "notes.txt"); }),
              mentions("notes.txt needs a tokenizer"));
  EXPECT_THAT(input_error([&] {
                make_haystack({{128}}, {"ids", {1, 2, 3}}, model);
              }),
              mentions("the needle test needs a tokenizer"));
}

TEST(Needle, OnlyTheWholeNumberAnswers) {
  const NeedleTrial trial{0, 0, "48213", {}};
  EXPECT_TRUE(trial.is_answered_by(" 48213.\nThe"));
  EXPECT_TRUE(trial.is_answered_by(" still \"48213"));
  for (const char* wrong : {"", " none", " 4821", " 482131", " 148213", " 11111 or 48213"})
    EXPECT_FALSE(trial.is_answered_by(wrong)) << wrong;
}

}  // namespace
}  // namespace kvlens::test
