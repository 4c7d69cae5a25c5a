// Codecs for single heads, and the cures that use them.

#include <random>

#include "core/deploy/engines/export.h"
#include "core/measure/errors/head_diagnosis.h"
#include "core/plan/preset/footprint.h"
#include "core/plan/preset/preset_edits.h"
#include "core/plan/preset/preset_yaml.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

using testing::Contains;
using testing::DoubleNear;
using testing::ElementsAre;

Plan fp8_with(const std::string& overrides) {
  return resolve(preset("base: fp8\noverrides: " + overrides), model_shape(2));
}

TEST(Heads, AnOverrideCostsOnlyItsHeadsBytes) {
  const Plan plan = fp8_with("[{layers: [0], heads: [1, 5], key: none}]");
  EXPECT_EQ(footprint(plan, 10).bytes, 10 * (2 * 8 * 256 + 2 * 128));
  EXPECT_EQ(plan.layers[CacheSlot{0}].of_head(5).codecs.key, Codec());
  EXPECT_EQ(plan.layers[CacheSlot{0}].of_head(4).codecs.key, codec("fp8"));
}

TEST(Heads, ALaterOverrideOfTheLayerReplacesThem) {
  const std::string head = "{layers: [0], heads: 1, key: q4_0}";
  EXPECT_FALSE(fp8_with("[" + head + ", {layers: [0], key: q8_0}]")
                   .layers[CacheSlot{0}]
                   .has_head_overrides());
  EXPECT_TRUE(fp8_with("[" + head + ", {layers: [0], value: q8_0}]")
                  .layers[CacheSlot{0}]
                  .has_head_overrides());
}

TEST(Heads, WhatCannotApplyIsNamed) {
  EXPECT_THAT(fp8_with("[{layers: [0], heads: [8], key: none}]").warnings,
              ElementsAre(mentions("layer 0", "no KV head 8")));
  EXPECT_THAT(fp8_with("[{layers: [0], heads: [0], key: kivi2_key}]").warnings,
              ElementsAre(mentions("token_group")));
  EXPECT_THAT(input_error([] { fp8_with("[{layers: [0], heads: [], key: none}]"); }),
              mentions("at least one KV head"));
  EXPECT_THAT(input_error([] { fp8_with("[{layers: [0], heads: 0, attention: {queries: fp8}}]"); }),
              mentions("whole layers"));
}

TEST(Heads, NoEngineClaimsToServeThem) {
  const Plan plan = fp8_with("[{layers: [0], heads: [0], key: none}]");
  for (const char* name : {"vllm", "sglang"})
    EXPECT_THAT(export_blockers(plan, *find_engine(name), {}), Contains(mentions("single heads")));
}

TEST(Heads, AnyEditsSurviveSaving) {
  const ModelShape shape = model_shape(3, 64, 6, 3);
  const std::array codecs{Codec(), codec("fp8"), codec("q4_0"), codec("lloyd3")};
  std::mt19937 generator(1);
  Preset edited = preset("base: fp8");
  std::map<std::tuple<int, int, Side>, Codec> wanted;
  for (int edit = 0; edit < 200; ++edit) {
    const auto layer = static_cast<int>(generator() % 3);
    const auto head = static_cast<int>(generator() % 3);
    const Side side = kSides[generator() % 2];
    const Codec& chosen = wanted[{layer, head, side}] = codecs[generator() % codecs.size()];
    edited = with_head_codec(edited, side, chosen, shape, LayerIndex{layer}, head);
    const Plan plan = resolve(parse_preset(to_yaml(edited), "saved", {}), shape);
    for (const auto& [place, own] : wanted) {
      const auto [slot, kv_head, own_side] = place;
      ASSERT_EQ(plan.layers[CacheSlot{slot}].of_head(kv_head).codecs[own_side], own) << edit;
    }
  }
}

TEST(Heads, EachHasTheErrorsOfItsOwnCodec) {
  Analyzer analyzer = cpu_analyzer(synthetic_capture(1, 100));
  const auto errors = [&](const char* yaml) {
    return analyze(analyzer, yaml).errors(CacheSlot{0});
  };
  const LayerErrors mixed =
      errors("key: q8_0\nvalue: q8_0\noverrides: [{layers: [0], heads: 1, key: lloyd2}]");
  const std::array alone{errors("key: q8_0\nvalue: q8_0"), errors("key: lloyd2\nvalue: q8_0")};
  for (const Metric metric : kErrorMetrics) {
    const size_t count = mixed[metric].size();
    for (size_t head = 0; head < count; ++head)
      EXPECT_EQ(mixed[metric][head], alone[2 * head / count][metric][head]);
  }
}

TEST(Heads, ACureDoesWhatItWasMeasuredToDo) {
  Analyzer analyzer = cpu_analyzer(synthetic_capture(2, 100));
  const ModelShape& shape = analyzer.capture().shape;
  const Preset before = preset("key: lloyd3\nvalue: int4_minmax");
  const HeadDiagnosis found =
      diagnose_head(analyzer, resolve(before, shape), CacheSlot{0}, 3, 100, {}).value();
  ASSERT_GE(found.cures.size(), 8);
  for (const Cure& cure : found.cures) {
    const Plan after = resolve(cure.applied_to(before, shape, CacheSlot{0}, 1), shape);
    EXPECT_THAT(analyzer.analyze(after).errors(CacheSlot{0})[Metric::output_nmse][3],
                DoubleNear(cure.output_nmse, 1e-9))
        << cure.title;
    EXPECT_EQ(footprint(after, 100).bytes, found.cache_bytes + cure.added_bytes) << cure.title;
  }
}

}  // namespace
}  // namespace kvlens::test
