#include <cmath>

#include "core/measure/errors/head_errors.h"
#include "core/runtime/backend/cpu/cpu_backend.h"
#include "core/runtime/codec/codec_table.h"
#include "tests/support/fixtures.h"
#include "tests/support/forwarding_backend.h"

namespace kvlens::test {
namespace {

using testing::Contains;
using testing::Each;
using testing::Gt;
using testing::Not;

TEST(Analyzer, KeepingEveryTokenIsReportedAsNothingQuantized) {
  Analyzer analyzer = cpu_analyzer(synthetic_capture(1, 64));
  const Analysis quantized = analyze(analyzer, "key: lloyd2\nvalue: int2_minmax\nkeep: {last: 0}");
  EXPECT_EQ(quantized.errors(CacheSlot{0}).quantized_tokens, 64);
  for (const Metric metric : kErrorMetrics)
    EXPECT_THAT(quantized.errors(CacheSlot{0})[metric], Each(Gt(0)));
  EXPECT_THAT(quantized.warnings(), testing::IsEmpty());

  const Analysis kept = analyze(analyzer, "key: lloyd2\nvalue: int2_minmax\nkeep: {last: 128}");
  EXPECT_EQ(kept.errors(CacheSlot{0}).quantized_tokens, 0);
  EXPECT_THAT(kept.warnings(), Contains(mentions("nothing was quantized", "all 64 tokens")));
}

TEST(Analyzer, ALargeKeyBiasShowsInAttentionErrorAndByChannel) {
  Capture capture = synthetic_capture(4, 128, 128);
  for (const CacheSlot slot :
       {CacheSlot{0}, CacheSlot{3}}) {  // a constant vector of norm 600, in nine channels
    transform(capture.layers[slot].cache.key, [](float value, int64_t, int64_t, int64_t channel) {
      return value + (channel % 15 == 3 ? 200.0F : 0);
    });
  }
  Analyzer analyzer = cpu_analyzer(capture);
  const Analysis analysis = analyze(analyzer, "base: turboquant_4bit_nc\nignore: []");
  for (const CacheSlot biased : {CacheSlot{0}, CacheSlot{3}}) {
    const auto ratio = [&](Metric metric) {
      return *analysis.errors(biased).mean(metric) /
             std::max(*analysis.errors(CacheSlot{1}).mean(metric),
                      *analysis.errors(CacheSlot{2}).mean(metric));
    };
    EXPECT_GT(ratio(Metric::attention_kl), 20);
    EXPECT_GT(ratio(Metric::output_nmse), 10);
    EXPECT_LT(ratio(Metric::key_nmse), 2);
  }
  const Profile channels =
      head_errors(head_sample(analyzer, analysis.plan, CacheSlot{3}, Side::key, 0)).by_channel;
  for (size_t channel = 0; channel < 128; ++channel)
    EXPECT_EQ(channels.signal[channel] > 100, channel % 15 == 3);
}

TEST(Analyzer, AnOverflowIsNamedAndNeverAveragedAway) {
  Capture capture = synthetic_capture(3, 40);
  const Tensor values = capture.layers[CacheSlot{1}].cache.value =
      random_normal(DType::bfloat16, {2, 40, 64}, 1);
  transform(values, [](float value, auto...) { return std::clamp(value, -1.0F, 4.0F); });
  values.set(1, 17, 5, -125000);
  Analyzer analyzer = cpu_analyzer(capture);

  const Analysis analysis = analyze(analyzer, "base: turboquant_4bit_nc\nignore: []");
  EXPECT_THAT(analysis.warnings(),
              Contains(mentions("Overflow in layer 1, head 1, token 17: the value")));
  const LayerErrors errors = analysis.errors(CacheSlot{1});
  EXPECT_THAT(errors[Metric::value_nmse], testing::ElementsAre(testing::Lt(1), INFINITY));
  EXPECT_THAT(errors[Metric::output_nmse],
              testing::ElementsAre(testing::Lt(1), testing::Lt(1), INFINITY, INFINITY));
  EXPECT_THAT(errors[Metric::attention_kl], Each(testing::Lt(1)));
  EXPECT_EQ(analysis.mean(Metric::output_nmse), INFINITY);

  for (const char* remedy :
       {"ignore: [1]", "ignore: []\nkeep: {first: 18}", "ignore: []\nkeep: {last: 23}"}) {
    const Analysis spared = analyze(analyzer, std::string("base: turboquant_4bit_nc\n") + remedy);
    EXPECT_THAT(spared.warnings(), Not(Contains(mentions("Overflow")))) << remedy;
    EXPECT_LT(spared.mean(Metric::output_nmse), 1);
  }
}

TEST(Analyzer, ASharedCachesErrorCoversEveryReader) {
  const Capture capture = mixed_capture(40);
  const Tensor queries = capture.layers.back().queries;
  // A query of zeros attends evenly whatever the keys are, so only layer 7 notices their error.
  transform(queries, [](float value, int64_t, int64_t query, int64_t) {
    return query % 3 == 2 ? value : 0;
  });
  Analyzer analyzer = cpu_analyzer(capture);
  const LayerErrors shared = analyze(analyzer, "key: q4_0").if_quantized.back();
  ASSERT_EQ(shared.by_reader.size(), 3);
  const double last = shared.by_reader[2].mean(Metric::attention_kl).value();
  EXPECT_GT(last, 1e-4);
  EXPECT_EQ(shared.by_reader[0].mean(Metric::attention_kl), 0);
  EXPECT_EQ(shared.by_reader[1].mean(Metric::attention_kl), 0);
  EXPECT_NEAR(shared.mean(Metric::attention_kl).value(), last / 3, 1e-12);

  const Analysis ignoring = analyze(analyzer, "key: q4_0\nignore: [4]");
  EXPECT_EQ(ignoring.errors(CacheSlot{2}).by_reader.at(2).mean(Metric::attention_kl), 0);
  EXPECT_THAT(ignoring.errors(CacheSlot{0}).by_reader, testing::IsEmpty());

  capture.layers.back().cache.key.set(0, 3, 1, 1e30F);
  Analyzer overflowing = cpu_analyzer(capture);
  const LayerErrors spoilt = analyze(overflowing, "key: q4_0").if_quantized.back();
  for (const LayerErrors& reader : spoilt.by_reader)
    EXPECT_EQ(reader[Metric::output_nmse][0], INFINITY);
}

TEST(Analyzer, AnErrorTooLargeToSumIsNamedToo) {
  const Capture capture = synthetic_capture(1, 40);
  capture.layers[CacheSlot{0}].cache.key.set(0, 3, 5, 1e30F);
  Analyzer analyzer = cpu_analyzer(capture);
  EXPECT_THAT(analyze(analyzer, "base: fp8").warnings(),
              Contains(mentions("layer 0, head 0, token 3")));
}

TEST(Analyzer, AnIgnoredLayerHasNoErrorButShowsWhatItWouldCost) {
  Analyzer analyzer = cpu_analyzer(synthetic_capture(2, 32));
  const Analysis ignoring = analyze(analyzer, "base: fp8\nignore: [1]");
  const Analysis all = analyze(analyzer, "base: fp8");
  for (const Metric metric : kErrorMetrics) {
    EXPECT_THAT(ignoring.errors(CacheSlot{1})[metric], Each(0));
    EXPECT_EQ(ignoring.if_quantized[CacheSlot{1}][metric], all.errors(CacheSlot{1})[metric]);
  }
}

TEST(Analyzer, MeasuresOnlyWhatAnEditTouches) {
  Analyzer analyzer = cpu_analyzer(synthetic_capture(4, 32));
  const auto steps_for = [&](const std::string& yaml) {
    std::vector<std::string> steps;
    analyzer.analyze(resolve(preset(yaml), analyzer.capture().shape),
                     {[&](const std::string& stage, int64_t layer, int64_t) {
                       steps.push_back(fmt::format("{} {}", stage, layer));
                     }});
    return steps;
  };
  // One step for each side that is swept, in as many layers as are alike, and one for attention.
  EXPECT_EQ(steps_for("base: fp8\nignore: [0]").size(), 2 + 4);
  EXPECT_THAT(steps_for("base: fp8\nignore: [1-2]"), testing::IsEmpty());
  EXPECT_THAT(steps_for("base: fp8\noverrides: [{layers: [2], value: lloyd2}]"),
              testing::ElementsAre("Measuring the error 2", "Measuring the error 2"));
}

/// Counts the times that it quantizes a tensor.
struct CountingBackend final : ForwardingBackend {
  using ForwardingBackend::ForwardingBackend;

  int64_t memory_at_hand() const override { return memory; }
  void encode(const FittedCodec& codec, const TensorView& from, const TensorView& to) override {
    ++count;
    ForwardingBackend::encode(codec, from, to);
  }
  std::vector<HeadSums> sweep(const FittedCodec& codec, std::span<const TensorView> tensors,
                              TokenRange quantized) override {
    count += std::ssize(tensors);
    return ForwardingBackend::sweep(codec, tensors, quantized);
  }

  int64_t memory = int64_t{1} << 30;
  int64_t count = 0;
};

TEST(Analyzer, AnEditOnTheGeneralPathEncodesOnlyItsSideUnlessMemoryIsShort) {
  const std::unique_ptr<Backend> cpu = make_cpu_backend();
  for (const auto& [memory, sides] : {std::pair(1 << 30, 1), std::pair(1000, 2)}) {
    const auto backend = std::make_shared<CountingBackend>(*cpu);
    backend->memory = memory;
    Analyzer analyzer(std::make_shared<Capture>(synthetic_capture(3, 32)), backend);
    analyze(analyzer, "base: turboquant_mse4");
    EXPECT_EQ(std::exchange(backend->count, 0), 3 * 2);
    analyze(analyzer, "base: turboquant_mse4\nkey: turboquant_mse2");
    EXPECT_EQ(backend->count, 3 * sides);
  }
}

TEST(Analyzer, GivesEachCodecTheSameErrorsWhateverCameBeforeIt) {
  const Capture capture = synthetic_capture(1, 40);
  Analyzer edited = cpu_analyzer(capture);
  std::string values = "none";
  int edits = 0;
  // The table lists each codec's widths in a row.
  for (const auto& [name, named] : codec_table()) {
    if (++edits % 3 == 0 && !named.transforms.has<UndoRope>()) values = name;
    const std::string yaml = fmt::format("key: {}\nvalue: {}", name, values);
    Analyzer fresh = cpu_analyzer(capture);
    ASSERT_EQ(analyze(edited, yaml).if_quantized.front().by_metric,
              analyze(fresh, yaml).if_quantized.front().by_metric)
        << yaml;
  }
}

TEST(Analyzer, CanBeCancelledAndResumed) {
  Analyzer analyzer = cpu_analyzer(synthetic_capture(4, 32));
  const Plan plan = resolve(preset("base: fp8"), analyzer.capture().shape);
  std::stop_source stop;
  const auto stop_midway = [&](const std::string&, int64_t layer, int64_t) {
    if (layer == 1) stop.request_stop();
  };
  EXPECT_THROW(analyzer.analyze(plan, {stop_midway, stop.get_token()}), Cancelled);
  EXPECT_FALSE(analyzer.remembered(plan));
  EXPECT_EQ(analyzer.analyze(plan).mean(Metric::output_nmse),
            cpu_analyzer(synthetic_capture(4, 32)).analyze(plan).mean(Metric::output_nmse));
}

TEST(Analyzer, TakesLayersOfDifferentShapesAndWithoutQueries) {
  Capture capture = synthetic_capture(2, 32);
  capture.layers[CacheSlot{1}] = {};
  for (const Side side : kSides)
    capture.layers[CacheSlot{1}].cache[side] = random_normal(DType::float16, {1, 32, 80}, 1);
  capture.shape.layers[CacheSlot{1}] = model_shape(2, 80, 1, 1).layers[CacheSlot{1}];
  Analyzer analyzer = cpu_analyzer(capture);
  const Analysis analysis = analyze(analyzer, "key: lloyd4");
  EXPECT_NEAR(analysis.errors(CacheSlot{1})[Metric::key_nmse].at(0), 0.0095, 0.002);
  EXPECT_THAT(analysis.errors(CacheSlot{1})[Metric::value_nmse], testing::ElementsAre(0));
  EXPECT_FALSE(analysis.errors(CacheSlot{1}).mean(Metric::attention_kl));
  EXPECT_EQ(analysis.mean(Metric::attention_kl),
            analysis.errors(CacheSlot{0}).mean(Metric::attention_kl));
  EXPECT_THAT(analysis.warnings(), Contains(mentions("layer 1 is not a power of two")));
}

TEST(Analyzer, LaterTokensNeverReachAnEarlierQueryThroughAGroupsScale) {
  Capture capture = synthetic_capture(1, 128);
  capture.layers[CacheSlot{0}].query_positions = {31, 40, 50, 63, 64, 70, 80, 94};
  const auto errors = [&] {
    Analyzer analyzer = cpu_analyzer(capture);
    return analyze(analyzer, "base: kivi2").errors(CacheSlot{0})[Metric::output_nmse];
  };
  const std::vector<double> before = errors();
  EXPECT_THAT(before, testing::Each(testing::Gt(0)));
  transform(
      capture.layers[CacheSlot{0}].cache.key,
      [](float value, int64_t, int64_t token, int64_t) { return token > 94 ? 50 * value : value; });
  EXPECT_EQ(errors(), before);
}

TEST(Analyzer, AnIncompleteGroupIsNeitherQuantizedNorCountedSo) {
  Analyzer analyzer = cpu_analyzer(synthetic_capture(1, 100));
  const Analysis grouped = analyze(analyzer, "key: kivi2_key\nkeep: {last: 10}");
  EXPECT_EQ(grouped.errors(CacheSlot{0}).quantized_tokens, 64);
  EXPECT_EQ(footprint(grouped.plan.layers[CacheSlot{0}], Side::key, grouped.plan.keep, 100).bytes,
            2 * (64 * 24 + 36 * 128));
  EXPECT_THAT(analyze(analyzer, "base: quanto2").warnings(),
              testing::ElementsAre(mentions("nothing was quantized", "still buffered")));
}

TEST(Analyzer, QjlTradesTheLogitsBiasForVarianceAtEqualBits) {
  Analyzer analyzer = cpu_analyzer(synthetic_capture(1, 1000, 128));
  const auto figure = [&](const char* name, std::vector<double> LayerErrors::*which) {
    return analyze(analyzer, fmt::format("key: {}", name)).mean_where_quantized(which).value_or(9);
  };
  EXPECT_NEAR(figure("turboquant_mse2", &LayerErrors::logit_bias), -0.116, 0.01);
  EXPECT_NEAR(figure("turboquant_prod2", &LayerErrors::logit_bias), 0, 0.03);
  EXPECT_NEAR(figure("turboquant_mse2", &LayerErrors::logit_variance), 0.116 * (1 - 0.116), 0.01);
  EXPECT_NEAR(figure("turboquant_prod2", &LayerErrors::logit_variance), 0.57, 0.06);
}

TEST(Analyzer, ArithmeticIsAnOptionOfEachLayer) {
  Analyzer analyzer = cpu_analyzer(synthetic_capture(3, 50));
  const Analysis analysis = analyze(
      analyzer,
      "overrides: [{layers: [1, 2], attention: {queries: fp8, probabilities: int8}}]\nignore: [2]");
  EXPECT_EQ(analysis.errors(CacheSlot{0}).mean(Metric::output_nmse), 0);
  EXPECT_GT(analysis.errors(CacheSlot{1}).mean(Metric::output_nmse), 0);
  EXPECT_EQ(analysis.errors(CacheSlot{2}).mean(Metric::output_nmse), 0);
  EXPECT_EQ(footprint(analysis.plan, 50).bits_per_value(), 16);
  EXPECT_THAT(analysis.warnings(), testing::IsEmpty());
}

}  // namespace
}  // namespace kvlens::test
