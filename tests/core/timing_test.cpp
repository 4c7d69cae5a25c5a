#include "core/deploy/timing/benchmark.h"
#include "core/deploy/timing/latency.h"
#include "core/runtime/backend/cpu/cpu_backend.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

constexpr LatencyRequest kSmall{{2, 256}, LatencyRequest::Along::batch};

TEST(Timing, TakesQuartiles) {
  const Timing timing = quartiles({5, 1, 100, 2, 4}, 8'000'000'000);
  EXPECT_EQ(std::tuple(timing.low, timing.median, timing.high), std::tuple(2, 4, 5));
  EXPECT_EQ(timing.gigabytes_per_second(), 2);
}

TEST(Timing, IsTakenAgainWhileItIsNoisy) {
  int runs = 0;
  const Timing settled = steadiest_timing([&] { return ++runs <= 5 ? runs : 2.0; }, 0, 0);
  EXPECT_EQ(std::tuple(runs, settled.median, settled.is_noisy()), std::tuple(10, 2, false));
  runs = 0;
  EXPECT_TRUE(steadiest_timing([&] { return 1.0 + runs++ % 5; }, 0, 0).is_noisy());
  EXPECT_EQ(runs, 15);
}

TEST(Latency, CountsEachLayersBytesAndTimesEachKindOnce) {
  ModelShape shape = model_shape(4, 64, 2, 1);
  shape.layers[CacheSlot{0}].attention.window = 32;
  LatencyMeter meter(make_cpu_backend());
  const auto measure = [&](const std::string& yaml) {
    return meter.measure(std::array{resolve(preset(yaml), shape)}, kSmall);
  };
  const Latency latency = measure("key: lloyd4\nignore: [1]");
  const PlanLatency& plan = latency.plans.at(0);
  const auto bytes = [&](int slot, Operation operation) {
    return plan.layers[CacheSlot{slot}][operation].value().bytes;
  };
  EXPECT_EQ(bytes(0, Operation::attend), 2 * 32 * (34 + 128));
  EXPECT_EQ(bytes(1, Operation::attend), 2 * 256 * (128 + 128));
  EXPECT_EQ(bytes(2, Operation::encode), 2 * 256 * (256 + 34 + 128));
  EXPECT_EQ(plan.typical_slot, CacheSlot{2});
  EXPECT_TRUE(plan.layers[CacheSlot{1}].fused);
  EXPECT_TRUE(plan.layers[CacheSlot{2}].fused);
  EXPECT_EQ(bytes(2, Operation::append), 2 * (256 + 34 + 128));
  EXPECT_EQ(bytes(2, Operation::prefill), 128 * (256 + 34 + 128) + 256 * (34 + 128));
  ASSERT_EQ(plan.curve.size(), 5);
  EXPECT_EQ(plan.curve[4][Operation::attend].value().bytes, 8 * bytes(2, Operation::attend));
  EXPECT_EQ(latency.unquantized.total(Operation::attend).value().bytes, 2 * (32 + 3 * 256) * 256);

  EXPECT_EQ(measure("key: lloyd4\nignore: [2]")
                .plans[0]
                .layers[CacheSlot{1}][Operation::decode]
                .value()
                .median,
            plan.layers[CacheSlot{2}][Operation::decode].value().median);
}

TEST(Latency, ReadsExactTokensInSixteenBitsAndCannotAppendGroupsOfTokens) {
  const ModelShape shape = model_shape(1, 64, 2, 1);
  const Latency latency =
      LatencyMeter(make_cpu_backend())
          .measure(std::array{resolve(preset("key: fp8\nkeep: {first: 4, last: 32}"), shape),
                              resolve(preset("key: kivi2_key"), shape)},
                   kSmall);
  EXPECT_EQ(latency.plans[0].total(Operation::attend).value().bytes, 2 * (36 * 256 + 220 * 192));
  EXPECT_TRUE(latency.plans[1].total(Operation::attend));
  EXPECT_FALSE(latency.plans[1].total(Operation::append));
  EXPECT_THAT(latency.plans[1].layers.front().gap, mentions("cannot append"));
}

TEST(Benchmark, GivesTheMeanOverTheLayersOfAPlanWithOverrides) {
  BenchmarkShape shape(model_shape(4, 64, 2, 2));
  shape.tokens = 64;
  shape.batch = 1;
  const Preset mixed = preset(
      "key: fp8\nvalue: fp8\nignore: [0]\n"
      "overrides: [{layers: [1], key: lloyd4}, {layers: [2], heads: [1], value: lloyd4}]");
  std::map<std::string_view, int64_t> bytes;
  for (const BenchmarkRow& row : run_benchmark(*make_cpu_backend(), std::array{mixed}, shape).rows)
    bytes[row.op] = row.timing.bytes;
  EXPECT_EQ(bytes.size(), 6);
  EXPECT_EQ(bytes["attend"], 64 * (2 * 256 + 2 * (34 + 64) + (128 + 64 + 34) + 2 * 128) / 4);
  EXPECT_EQ(bytes["sweep"], 3 * 64 * 2 * 256);
}

TEST(Latency, SaysWhyItLeavesAPointOut) {
  const Plan plan = resolve(preset("key: fp8"), model_shape(1, 1024, 4096, 4096));
  const Latency latency =
      LatencyMeter(make_cpu_backend()).measure(std::array{plan}, {{16, 16384}, kSmall.along});
  EXPECT_FALSE(latency.plans[0].total(Operation::encode));
  EXPECT_THAT(latency.plans[0].curve[0].gap, mentions("memory"));
}

}  // namespace
}  // namespace kvlens::test
