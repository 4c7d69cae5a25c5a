#include <cmath>
#include <random>
#include <set>

#include "core/measure/quality/cache_audit.h"
#include "core/measure/quality/haystack.h"
#include "core/measure/quality/needle.h"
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

TEST(Statistics, AnIntervalOverDocumentsShowsHowMuchTheyDiffer) {
  // 16 documents, each even in itself. Blocks of tokens take them for 512 samples.
  std::vector<double> series;
  const std::vector<int64_t> sizes(16, 1024);
  for (size_t document = 0; document < sizes.size(); ++document)
    series.resize(series.size() + 1024, static_cast<double>(document % 2));
  const Interval blocks = bootstrap_interval(series);
  const Interval documents = bootstrap_interval(series, sizes);
  // The binomial's 2.5% and 97.5% points, for 16 draws.
  EXPECT_NEAR(documents.low, 4.0 / 16, 1.0 / 16);
  EXPECT_NEAR(documents.high, 12.0 / 16, 1.0 / 16);
  EXPECT_LT(blocks.high - blocks.low, 0.1);
}

TEST(Statistics, TwoDocumentsThatAgreeByChanceGiveNoNarrowerInterval) {
  std::vector<double> series(256);
  for (size_t i = 0; i < series.size(); ++i) series[i] = static_cast<double>(i / 32 % 2);
  const Interval both = bootstrap_interval(series, std::vector<int64_t>{128, 128});
  EXPECT_EQ(both.low, bootstrap_interval(series).low);
  EXPECT_LT(both.low, both.high);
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
                make_haystack({{128}}, {"ids", std::vector<int64_t>{1, 2, 3}}, model);
              }),
              mentions("the needle test needs a tokenizer"));
}

TEST(Needle, APresetThatIsNamedLikeTheBaselineStillGetsItsWarnings) {
  NeedlePart part;
  for (const char* yaml : {"key: none", "key: fp8\nignore: [0]"}) {
    Plan plan = resolve(preset(yaml), model_shape(1));
    plan.name = kBaselineName;
    part.result.scores.push_back({.plan = std::move(plan)});
  }
  const NeedleResult result = needles_of(part);
  EXPECT_THAT(result.scores[0].warnings, testing::IsEmpty());
  EXPECT_THAT(result.scores[1].warnings, testing::Contains(mentions("nothing was quantized")));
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
