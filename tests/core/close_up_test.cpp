// The numbers behind the Error, Compare, Codebook and Rotation views.

#include <cmath>
#include <numeric>

#include "core/measure/errors/attention_weights.h"
#include "core/measure/errors/code_usage.h"
#include "core/measure/errors/head_errors.h"
#include "core/measure/errors/rotation_effect.h"
#include "tests/support/codec_cases.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

using testing::DoubleNear;
using testing::Each;

Plan plan_with(const Analyzer& analyzer, const Codec& tested, Keep keep = {}) {
  Preset keys_only;
  keys_only.codecs.key = tested;
  keys_only.keep = keep;
  return resolve(keys_only, analyzer.capture().shape);
}

HeadSample keys_of(Analyzer& analyzer, const Codec& tested, Keep keep = {}) {
  return head_sample(analyzer, plan_with(analyzer, tested, keep), CacheSlot{0}, Side::key, 1);
}

RotationEffect effect_on_keys(const Capture& capture, const Codec& tested) {
  Analyzer analyzer = cpu_analyzer(capture);
  return rotation_effect(analyzer, plan_with(analyzer, tested).layers[CacheSlot{0}], CacheSlot{0},
                         Side::key, 0);
}

double sum_of_squares(const std::vector<double>& values) {
  return std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
}

TEST(HeadErrors, BothProfilesAddUpToTheHeadsNmse) {
  Analyzer analyzer = cpu_analyzer(synthetic_capture(1, 50));
  const double nmse = analyze(analyzer, "key: lloyd3_nc\nkeep: {first: 4}")
                          .errors(CacheSlot{0})[Metric::key_nmse][1];
  const HeadErrors errors = head_errors(keys_of(analyzer, codec("lloyd3_nc"), {4, 0}));
  for (const Profile& profile : {errors.by_channel, errors.by_token}) {
    EXPECT_NEAR(sum_of_squares(profile.error) / sum_of_squares(profile.signal), nmse, 1e-6);
  }
  EXPECT_EQ(errors.by_token.error[3], 0);
  EXPECT_GT(errors.by_token.error[4], 0);
}

TEST(CodeUsage, CountsAndErrorsAddUpAndEqualTheEncodedBytes) {
  Analyzer analyzer = cpu_analyzer(synthetic_capture(1, 50, 20));
  for (const Codec& tested : fused_codecs()) {
    SCOPED_TRACE(label_of(tested));
    const HeadSample sample = keys_of(analyzer, tested, {3, 7});
    const CodeUsage usage = code_usage(sample);
    EXPECT_EQ(usage.histogram.total(), 40 * 20);

    std::vector<int64_t> in_bytes(size_t{1} << tested.bits);
    for (int64_t token = 3; token < 43; ++token) {
      for (int channel = 0; channel < 20; ++channel) {
        int code = 0;
        for (int bit = 0; bit < tested.bits; ++bit) {
          const int position = channel * tested.bits + bit;
          code |= (sample.packed.vector(0, token)[position / 8] >> position % 8 & 1) << bit;
        }
        ++in_bytes[code];
      }
    }
    int64_t counted = 0;
    for (const CodeUse& use : usage.codes) {
      EXPECT_EQ(use.count, in_bytes[use.code]);
      counted += use.count;
    }
    EXPECT_EQ(counted, 40 * 20);
    EXPECT_NEAR(usage.total_error() /
                    squared_error(sample.exact, sample.decoded, 0, sample.quantized).error,
                1, 1e-3);
    EXPECT_TRUE(std::ranges::is_sorted(usage.boundaries));
    EXPECT_LE(usage.entropy(), tested.bits);
  }
}

TEST(CloseUps, EveryCodecWorksInEveryView) {
  Capture capture = synthetic_capture(1, 260, 24);
  capture.layers[CacheSlot{0}].rope.key = plain_rope(24);
  Analyzer analyzer = cpu_analyzer(capture);
  for (Codec tested : lossy_codecs()) {
    SCOPED_TRACE(label_of(tested));
    if (tested.transforms.has<Split>())
      tested.outliers = 0;  // or some would lie in the part that is not shown
    if (tested.token_group > 0) tested.batch = 0;  // together they could outlast the capture
    const Plan plan = plan_with(analyzer, tested, {3, 0});
    const LayerErrors errors = analyzer.analyze(plan).errors(CacheSlot{0});
    const HeadSample sample = keys_of(analyzer, tested, plan.keep);
    const CodeUsage usage = code_usage(sample);
    int64_t counted = 0;
    for (const CodeUse& use : usage.codes) counted += use.count;
    ASSERT_EQ(counted, sample.judged().size() * (usage.channels - tested.outliers));
    ASSERT_TRUE(std::ranges::is_sorted(usage.boundaries));
    if (tested.has_fixed_scale()) {
      ASSERT_DOUBLE_EQ(static_cast<double>(usage.clipped.count) /
                           static_cast<double>(sample.judged().size() * 24),
                       errors.scales.key.clipped[1]);
    }
    const Profile channels = head_errors(sample).by_channel;
    const double nmse = errors[Metric::key_nmse][1];
    ASSERT_NEAR(sum_of_squares(channels.error) / sum_of_squares(channels.signal), nmse,
                1e-4 * nmse);
    ASSERT_GT(attention_weights(analyzer, std::span(&plan, 1), CacheSlot{0}, 2, 7).by_plan[0][100],
              0);
    ASSERT_EQ(rotation_effect(analyzer, plan.layers[CacheSlot{0}], CacheSlot{0}, Side::key, 1)
                  .after.histogram.total(),
              260 * 24);
    ASSERT_GE(rotation_trials(analyzer, plan, Side::key, rotation_choice_of(tested)).size(), 3);
  }
}

TEST(CodeUsage, TheHistogramIsWhatTheQuantizerSees) {
  Analyzer analyzer = cpu_analyzer(synthetic_capture(1, 2000, 128));
  const CodeUsage usage = code_usage(keys_of(analyzer, codec("lloyd1")));
  const auto& counts = usage.histogram.counts;
  EXPECT_EQ(std::accumulate(counts.begin(), counts.begin() + std::ssize(counts) / 2, int64_t{0}),
            usage.codes[0].count);
  // Max's table for a Gaussian: the entropy of 8 levels, and the mass beyond 2.152 sigma.
  const CodeUsage three_bits = code_usage(keys_of(analyzer, codec("lloyd3")));
  EXPECT_NEAR(three_bits.entropy(), 2.825, 0.01);
  EXPECT_NEAR(static_cast<double>(three_bits.clipped.count) / (2000 * 128), 0.0314, 0.002);
}

TEST(CodeUsage, Fp8ClipsOnlyWithoutAScale) {
  Capture capture = synthetic_capture(1, 20);
  capture.layers[CacheSlot{0}].cache.key.set(1, 2, 3, 900);
  Analyzer analyzer = cpu_analyzer(capture);
  const CodeUsage usage = code_usage(keys_of(analyzer, codec("fp8")));
  EXPECT_EQ(usage.clipped.count, 1);
  EXPECT_EQ(usage.clipped.error, (900 - 448) * (900 - 448));
  EXPECT_EQ(code_usage(keys_of(analyzer, codec("fp8_absmax"))).clipped.count, 0);
}

TEST(RotationEffect, APlantedOutlierChannelShowsBeforeAndIsSpreadAfter) {
  const Capture capture = synthetic_capture(1, 300);
  transform(capture.layers[CacheSlot{0}].cache.key,
            [](float value, int64_t, int64_t, int64_t channel) {
              return channel == 13 ? 40 + value : value;
            });
  const RotationEffect effect = effect_on_keys(capture, codec("lloyd4"));
  for (size_t channel = 0; channel < 64; ++channel) {
    EXPECT_NEAR(effect.before.channel_rms[channel], channel == 13 ? 40 : 1, 0.25);
  }
  EXPECT_THAT(effect.after.channel_rms, Each(DoubleNear(5.1, 0.25)));
  EXPECT_GT(effect.before.kurtosis, 50);
  EXPECT_LT(effect.after.kurtosis, 1.3);
  EXPECT_GT(effect.before.peak_to_rms, 7.5);
  EXPECT_LT(effect.after.peak_to_rms, 1.6);
  EXPECT_EQ(effect.before.histogram.total(), 300 * 64);
  EXPECT_EQ(effect.after.histogram.total(), 300 * 64);
}

TEST(RotationEffect, ALongMapIsReducedByMaximum) {
  const Capture capture = synthetic_capture(1, 5001);
  capture.layers[CacheSlot{0}].cache.key.set(0, 5000, 9, -77);
  const ValueDistribution spread = effect_on_keys(capture, codec("fp8")).before;
  EXPECT_LE(spread.columns, kMaxMapColumns);
  EXPECT_EQ(spread.magnitudes[(spread.columns - 1) * 64 + 9], 77);
  EXPECT_NEAR(spread.kurtosis, 3, 0.15);
}

TEST(RotationEffect, TrialsShowThatOnlySignsHelpWithACommonMean) {
  Capture capture = synthetic_capture(1, 100, 128);
  transform(capture.layers[CacheSlot{0}].cache.key, [](float value, auto...) { return value + 3; });
  Analyzer analyzer = cpu_analyzer(capture);
  const RotationTrials trials =
      rotation_trials(analyzer, resolve(preset("key: lloyd4_nc"), capture.shape), Side::key,
                      RotationChoice::hadamard);
  const auto change = [&](RotationChoice from, RotationChoice to) {
    return change_in_decibels(trials.at(from).errors(CacheSlot{0}),
                              trials.at(to).errors(CacheSlot{0}), Metric::key_nmse);
  };
  EXPECT_THAT(change(RotationChoice::none, RotationChoice::hadamard), Each(testing::Gt(10)));
  EXPECT_THAT(change(RotationChoice::hadamard, RotationChoice::seeded_signs),
              Each(testing::Lt(-10)));
}

TEST(AttentionWeights, GiveTheKlThatTheBackendMeasures) {
  Capture capture = synthetic_capture(1, 60);
  capture.shape.layers[CacheSlot{0}].attention = {0.2F, 25, 4};
  Analyzer analyzer = cpu_analyzer(capture);
  const Analysis analysis = analyze(analyzer, "key: lloyd2\nkeep: {last: 3}");
  const std::vector<Plan> plans{analysis.plan,
                                resolve(preset("key: lloyd2\nignore: [0]"), capture.shape)};
  double kl = 0;
  for (int query = 0; query < 8; ++query) {
    const AttentionWeights weights = attention_weights(analyzer, plans, CacheSlot{0}, 3, query);
    EXPECT_EQ(weights.tokens, (TokenRange{28 + query, 53 + query}));
    EXPECT_NEAR(std::accumulate(weights.by_plan[0].begin(), weights.by_plan[0].end(), 0.0), 1,
                1e-12);
    EXPECT_EQ(weights.by_plan[1], weights.exact);
    for (size_t i = 0; i < weights.exact.size(); ++i)
      kl += weights.exact[i] * std::log(weights.exact[i] / weights.by_plan[0][i]) / 8;
  }
  EXPECT_NEAR(kl / analysis.errors(CacheSlot{0})[Metric::attention_kl][3], 1, 1e-4);
}

TEST(AttentionWeights, StartAtTheQuerysChunk) {
  Analyzer analyzer = cpu_analyzer(mixed_capture(40));
  // The queries are at tokens 32 to 39, and a chunk has 5.
  EXPECT_EQ(attention_weights(analyzer, {}, CacheSlot{0}, 0, 2).tokens, (TokenRange{30, 35}));
  EXPECT_EQ(attention_weights(analyzer, {}, CacheSlot{0}, 0, 3).tokens, (TokenRange{35, 36}));
}

TEST(AttentionWeights, AReductionKeepsWhatIsHeavyUnderAnyPlan) {
  const AttentionWeights weights{
      {0, 5}, {0.1, 0.4, 0.2, 0.1, 0.2}, {{0.1, 0.1, 0.1, 0.6, 0.1}, std::vector<double>(5, NAN)}};
  EXPECT_THAT(weights.heaviest(3), testing::ElementsAre(1, 3, 4));
  EXPECT_THAT(weights.heaviest(9), testing::ElementsAre(0, 1, 2, 3, 4));
}

TEST(Comparison, RatesAreRealAndLieAboveTheBound) {
  Analyzer analyzer = cpu_analyzer(synthetic_capture(2, 100));
  const Analysis half = analyze(analyzer, "key: lloyd4\nignore: [0]");
  const RateDistortion keys = rate_distortion(half, Side::key).value();
  EXPECT_EQ(keys.bits_per_value, 4.25);
  EXPECT_GT(keys.nmse, distortion_bound(4));
  EXPECT_FALSE(rate_distortion(half, Side::value));
  EXPECT_EQ(rate_distortion(half).bits_per_value, (4.25 + 3 * 16) / 4);
  EXPECT_DOUBLE_EQ(rate_distortion(half).nmse, keys.nmse / 4);

  const Analysis all = analyze(analyzer, "key: lloyd4");
  EXPECT_THAT(difference(half.errors(CacheSlot{0}), all.errors(CacheSlot{0}), Metric::key_nmse),
              Each(testing::Lt(0)));
  EXPECT_THAT(difference(half.errors(CacheSlot{1}), all.errors(CacheSlot{1}), Metric::key_nmse),
              Each(0));
}

}  // namespace
}  // namespace kvlens::test
