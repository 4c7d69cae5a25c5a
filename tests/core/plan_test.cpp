#include <random>

#include "core/plan/preset/preset_edits.h"
#include "core/plan/preset/preset_library.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

std::vector<int> named(std::string_view list, const ModelShape& shape = model_shape(32)) {
  return to_ints(matches(parse_layer_list(list), shape));
}

Plan plan(const std::string& yaml, const ModelShape& shape = model_shape(32)) {
  return resolve(preset(yaml), shape);
}

TEST(LayerSelector, TakesIndicesRangesAndPatterns) {
  EXPECT_THAT(named("0, -1, 10-12"), ElementsAre(0, 10, 11, 12, 31));
  EXPECT_THAT(named("-3--2,29-999999999999"), ElementsAre(29, 30, 31));
  EXPECT_EQ(named("2--3").size(), 28);
  EXPECT_THAT(named(R"(re:.*\.[1,2]0{1,2}\., 3)"), ElementsAre(3, 10, 20));
  EXPECT_THAT(named("re:layers.0"), IsEmpty());  // anchored at the start, as re.match is
  EXPECT_THAT(named(R"(re:model\.layers\.3\.)"), ElementsAre(3));  // but not at the end
}

TEST(LayerSelector, GoesByTrueIndicesWhereLayersHaveNoCache) {
  ModelShape shape = model_shape(8);
  std::erase_if(shape.layers.items(),
                [](const LayerShape& layer) { return to_int(layer.index) % 2 == 1; });
  shape.layers[CacheSlot{1}].attention.window = 128;
  EXPECT_THAT(named("-2, -1, 3-4", shape), ElementsAre(4, 6));
  EXPECT_THAT(named("sliding_window", shape), ElementsAre(2));
}

TEST(Plan, APatternMeantForLayer1ShowsAllElevenMatchesAndTheExactOne) {
  const Plan loose = plan("key: fp8\nignore: ['re:.*layers.1.*']");
  EXPECT_EQ(std::ranges::count(loose.layers, true, &LayerPlan::ignored), 11);
  EXPECT_THAT(loose.warnings,
              ElementsAre(mentions("11 layers: 1, 10-19", R"('re:.*layers\.1\.')")));
  for (const char* meant :
       {R"(re:.*layers\.1\.)", R"(re:.*layers\.1\d?\.)", "re:.*layers.[12].*", "re:.*"}) {
    EXPECT_FALSE(LayerSelector(meant).narrowed(model_shape(32))) << meant;
  }
  EXPECT_THAT(
      LayerSelector("re:.*layers.(1|2)").narrowed(model_shape(32)).value().matches(model_shape(32)),
      ElementsAre(LayerIndex{1}, LayerIndex{2}));
}

TEST(Plan, WarnsOfAnEntryThatMatchesNothing) {
  EXPECT_THAT(plan("key: fp8\nignore: [0, 79]").warnings,
              ElementsAre(mentions("'79' matches no layer")));
}

TEST(Plan, IgnoreBeatsOverridesAndLaterOverridesBeatEarlierOnes) {
  const Plan mixed = plan(
      "base: fp8\nignore: [3]\noverrides:\n- {layers: [2-7], key: lloyd2, value: lloyd2}\n- "
      "{layers: [7], key: lloyd3}");
  EXPECT_EQ(mixed.layers[CacheSlot{1}].codecs.key, codec("fp8"));
  EXPECT_FALSE(mixed.layers[CacheSlot{3}].quantized());
  EXPECT_EQ(mixed.layers[CacheSlot{7}].codecs, (BySide<Codec>{codec("lloyd3"), codec("lloyd2")}));
}

TEST(Footprint, SlotsHaveVllmsSizes) {
  const std::map<std::string, std::array<int, 3>> slots{
      {"none", {256, 512, 1024}},
      {"fp8", {128, 256, 512}},
      {"turboquant_k8v4", {100, 196, 388}},
      {"turboquant_4bit_nc", {70, 134, 262}},
      {"turboquant_k3v4_nc", {62, 118, 230}},
      {"turboquant_3bit_nc", {54, 102, 198}},
      {"turboquant_k8v4_spec_nc", {102, 198, 390}}};
  for (const auto& [name, bytes] : slots) {
    for (int i = 0; i < 3; ++i) {
      EXPECT_EQ(
          bytes_per_token(plan("base: " + name, model_shape(8, 64 << i, 1, 1)).layers[CacheSlot{4}],
                          {}, 100),
          bytes[i])
          << name;
    }
  }
  // 27 + 2 and 36 + 4 bytes, padded to an even slot.
  EXPECT_EQ(
      bytes_per_token(
          plan("base: turboquant_k3v4_nc", model_shape(8, 72, 1, 1)).layers[CacheSlot{4}], {}, 100),
      70);
}

TEST(Footprint, CountsKeptTokensAndWindows) {
  ModelShape shape = model_shape(2, 128, 1, 1);
  shape.layers[CacheSlot{1}].attention.window = 128;
  const Plan kept = plan("base: fp8\nkeep: {first: 4, last: 28}", shape);
  EXPECT_EQ(footprint(kept.layers[CacheSlot{0}], kept.keep, 1000).bytes, 968 * 256 + 32 * 512);
  EXPECT_EQ(footprint(kept.layers[CacheSlot{1}], kept.keep, 1000).bytes, 100 * 256 + 28 * 512);
  EXPECT_EQ(footprint(kept, 20).bits_per_value(), 16);
}

TEST(PresetEdits, TickingKeepsWhatThePersonWrote) {
  const ModelShape shape = model_shape(32);
  const Preset start = preset("key: fp8\nignore: [-1, 4-8, 're:.*layers\\.20\\.']");
  const auto toggled = [&](int layer, bool ignored) {
    return to_text(with_ignored(start, shape, std::array{LayerIndex{layer}}, ignored).ignore);
  };
  EXPECT_EQ(toggled(5, false), R"(-1, 4, 6-8, re:.*layers\.20\.)");
  EXPECT_EQ(toggled(20, false), "-1, 4-8");
  EXPECT_EQ(toggled(2, true), R"(-1, 4-8, re:.*layers\.20\., 2)");
  EXPECT_EQ(toggled(31, true), to_text(start.ignore));
}

TEST(PresetEdits, AnEditChangesExactlyTheLayersThatItNames) {
  const ModelShape shape = model_shape(12);
  const std::array codecs{codec("fp8"), codec("lloyd3"), codec("none")};
  Preset edited = preset("base: fp8\nignore: ['re:.*layers.1.*', -9--7]");
  Plan expected = resolve(edited, shape);
  std::mt19937 generator(1);
  for (int trial = 0; trial < 300; ++trial) {
    const std::vector<LayerIndex> layers =
        LayerSelector(fmt::format("{}-{}", generator() % 6, 5 + generator() % 7)).matches(shape);
    const Side side = kSides[generator() % 2];
    const Codec chosen = codecs[generator() % codecs.size()];
    const bool ignored = generator() % 2 == 0;
    edited = with_ignored(with_codec(edited, side, chosen, shape, layers), shape, layers, ignored);
    for (const LayerIndex layer : layers) {
      const CacheSlot slot = shape.slot_of(layer).value();
      expected.layers[slot].codecs[side] = chosen;
      expected.layers[slot].ignored = ignored;
    }
    ASSERT_EQ(resolve(edited, shape).layers, expected.layers) << trial;
  }
  for (const Side side : kSides) edited = with_codec(edited, side, codec("fp8"));
  EXPECT_THAT(edited.overrides, IsEmpty());
}

}  // namespace
}  // namespace kvlens::test
