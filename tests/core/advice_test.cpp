#include "core/measure/advice/advice.h"

#include <cmath>
#include <random>

#include "core/deploy/engines/export.h"
#include "core/deploy/engines/served.h"
#include "core/plan/preset/preset_library.h"
#include "core/workbench/charts/advice_chart.h"
#include "core/workbench/tables/advice_text.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

/// Llama-3-8B's cache and weights on an H100, at 8k tokens.
Advice estimates_for(const Engine& engine, AdviceGoal goal, int batch = 1) {
  ModelShape shape = model_shape(32);
  shape.context = 8192;
  const Deployment deployment{
      .target = {&engine}, .context = 8192, .batch = batch, .weight_bytes = int64_t{15} << 30};
  return estimated_advice({goal, *find_builtin("none"), {.deployment = deployment}}, shape);
}

void give_kl(Candidate& candidate, double kl) {
  Quality quality;
  quality.window = 2048;
  quality.kl_mean = kl;
  quality.kl_interval = {0.9 * kl, 1.1 * kl};
  candidate.quality = std::make_shared<const Quality>(std::move(quality));
}

/// A plan that is not named has a KL of 1, and every plan takes as long as today's unless `steps`
/// says otherwise.
Advice decided(Advice advice, std::map<std::string, double> kl,
               std::map<std::string, double> steps = {}) {
  kl["none"] = 0;
  for (Candidate& own : advice.candidates) {
    give_kl(own, kl.try_emplace(own.preset.name, 1).first->second);
    own.decode_step = steps.try_emplace(own.preset.name, 0.01).first->second;
  }
  advice.provenance = "synthetic figures";
  advice.decide();
  return advice;
}

std::string name_at(const Advice& advice, std::optional<size_t> place) {
  return place ? advice.candidates[*place].preset.name : "";
}

std::string all_words(const Advice& advice) {
  const AdviceText text = advice_text(advice);
  std::string words = text.headline + " " + text.goal;
  for (const AdviceText::Point& point : text.points)
    words += " " + point.topic + ": " + point.sentences;
  return words;
}

TEST(Advice, EveryCandidateOfEveryEngineCanBeExported) {
  for (const Engine* engine : engines()) {
    const Advice advice = estimates_for(*engine, {});
    for (const Candidate& own : std::span(advice.candidates).subspan(1))
      EXPECT_NO_THROW(prepare_export(own.plan, *engine, advice.question.options))
          << engine->name << " " << own.preset.name;
  }
  EXPECT_GE(estimates_for(kVllm, {}).candidates.size(), 9);
}

TEST(Advice, OffersThePluginOnlyBesideVllmAndSaysWhatItGains) {
  const ModelShape shape = model_shape(32);
  EXPECT_TRUE(plugin_candidates(estimates_for(kSglang, {2}), shape).empty());
  Advice advice = decided(estimates_for(kVllm, {3}), {{"int4_per_token_head", 0.04}});
  advice.plugin = plugin_candidates(advice, shape).at(0);
  EXPECT_EQ(advice.plugin->preset.name, "lens5_graded");
  give_kl(*advice.plugin, 0.004);
  EXPECT_TRUE(advice.plugin_gains());
  EXPECT_THAT(all_words(advice), mentions("Serve int4_per_token_head", "plugin, lens5_graded",
                                          "10 times lower", "Python package"));
  EXPECT_EQ(candidates_table(advice).rows.back().at(1).text, "With the plugin");
  give_kl(*advice.plugin, 0.039);
  EXPECT_FALSE(advice.plugin_gains());
  EXPECT_THAT(all_words(advice), mentions("too little gain"));
}

TEST(Advice, NamesAStockSettingAndTheNearMissThatIsFarBetter) {
  const Advice advice =
      decided(estimates_for(kVllm, {2}),
              {{"fp8", 0.008}, {"int8_per_token_head", 0.001}, {"turboquant_k8v4", 0.02}});
  EXPECT_EQ(name_at(advice, advice.recommended), "fp8");
  EXPECT_EQ(name_at(advice, advice.near_miss), "int8_per_token_head");
  EXPECT_EQ(name_at(advice, advice.runner_up), "turboquant_k8v4");
  EXPECT_THAT(all_words(advice),
              mentions("Serve fp8, a stock setting of vLLM.", "2.00 times as many tokens",
                       "measured at up to 2,048 tokens", "the 8,192 that you serve",
                       "8 times lower", "3% short of the goal"));
  EXPECT_EQ(advice_chart(advice).series.front().point_labels, std::vector<std::string>{"fp8"});
}

TEST(Advice, ASlowerPlanMustLoseLessInProportion) {
  const auto with_kl = [](double kl) {
    return decided(estimates_for(kVllm, {2}), {{"fp8", 0.012}, {"turboquant_k8v4", kl}},
                   {{"turboquant_k8v4", 0.04}});
  };
  const Advice slightly = with_kl(0.008);
  EXPECT_EQ(name_at(slightly, slightly.recommended), "fp8");
  EXPECT_EQ(name_at(slightly, slightly.runner_up), "turboquant_k8v4");
  const Advice far = with_kl(0.002);
  EXPECT_EQ(name_at(far, far.recommended), "turboquant_k8v4");
  EXPECT_EQ(name_at(far, far.runner_up), "fp8");
  EXPECT_THAT(all_words(far), mentions("4.0 times as slow as today"));
}

TEST(Advice, SaysWhenNothingNeedsToChangeAndWhenNothingHelps) {
  EXPECT_THAT(all_words(decided(estimates_for(kVllm, {}, 4), {})),
              mentions("Keep an unquantized cache"));
  const Advice too_much = decided(estimates_for(kVllm, {10}), {});
  EXPECT_FALSE(too_much.recommended);
  EXPECT_THAT(all_words(too_much), mentions("Nothing that vLLM can serve meets this goal.",
                                            "fewer or shorter sequences"));
  const Advice too_exact = decided(estimates_for(kVllm, {2, 0.001}), {{"fp8", 0.01}});
  EXPECT_EQ(name_at(too_exact, too_exact.nearest), "fp8");
  EXPECT_THAT(all_words(too_exact), mentions("Allow a higher KL"));
}

TEST(Advice, NamesTheMostRoomWhereEveryPlanFailsBothNeeds) {
  Advice advice = decided(estimates_for(kVllm, {10, 0.001}), {});
  EXPECT_EQ(name_at(advice, advice.nearest), "none");  // the only one within the limit
  give_kl(advice.candidates.front(), 0.5);
  advice.decide();
  int64_t most = 0;
  for (const Candidate& own : advice.candidates) most = std::max(most, own.capacity.tokens);
  EXPECT_EQ(advice.candidates.at(advice.nearest.value()).capacity.tokens, most);
}

TEST(Advice, ASettingThatNeedsACustomBuildIsRecommendedOnlyAsALastResort) {
  const std::map<std::string, double> kl{{"q8_0/q4_0", 0.005}, {"q4_0", 0.05}};
  const Advice usual = decided(estimates_for(kLlamaCpp, {2.2}), kl);
  EXPECT_EQ(name_at(usual, usual.recommended), "q4_0");
  EXPECT_EQ(name_at(usual, usual.runner_up), "q8_0/q4_0");
  const Advice strict = decided(estimates_for(kLlamaCpp, {2.2, 0.01}), kl);
  EXPECT_THAT(all_words(strict), mentions("Serve q8_0/q4_0", "custom build of llama.cpp"));
}

TEST(Advice, TheRecommendationMeetsTheGoalAndNoPlanThatDoesBeatsIt) {
  const Advice estimates = estimates_for(kVllm, {});
  for (uint64_t seed = 0; seed < 300; ++seed) {
    std::mt19937_64 random(seed);
    std::uniform_real_distribution<double> share;
    Advice advice = estimates;
    advice.needed_sequences = 1 + static_cast<int64_t>(250 * share(random));
    advice.question.goal = {{}, std::pow(10, -3 * share(random)), seed % 3 == 0};
    std::map<std::string, double> kl;
    for (const Candidate& own : advice.candidates)
      kl[own.preset.name] = std::pow(10, -3 * share(random));
    advice = decided(advice, kl);
    for (const Candidate& own : advice.candidates) {
      if (own.capacity.sequences < advice.needed_sequences ||
          1.1 * own.kl() > advice.question.goal.max_kl) {
        EXPECT_NE(name_at(advice, advice.recommended), own.preset.name) << seed;
        EXPECT_NE(name_at(advice, advice.runner_up), own.preset.name) << seed;
        continue;
      }
      const Candidate& best = advice.candidates.at(advice.recommended.value());
      EXPECT_TRUE(seed % 3 == 0 ? best.capacity.tokens >= own.capacity.tokens
                                : best.kl() <= own.kl())
          << seed;
    }
  }
}

}  // namespace
}  // namespace kvlens::test
