#include <cmath>
#include <random>

#include "core/base/files.h"
#include "core/base/json.h"
#include "core/base/parallel_stop.h"
#include "core/base/process.h"
#include "core/base/shard.h"
#include "core/base/text.h"
#include "core/base/yaml_entry.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

using namespace std::string_view_literals;

TEST(Shard, DealsEachItemOutOnceAndEvenly) {
  std::mt19937 random(3);
  for (int round = 0; round < 200; ++round) {
    std::vector<int64_t> lengths(1 + random() % 40);
    for (int64_t& length : lengths) length = 1 + static_cast<int64_t>(random() % 1000);
    std::vector<int64_t> loads(1 + random() % 9);
    std::vector<int> times_dealt(lengths.size());
    const auto count = static_cast<int>(loads.size());
    for (int index = 0; index < count; ++index) {
      for (const int64_t item : Shard{index, count}.items(lengths)) {
        ++times_dealt[item];
        loads[index] += lengths[item];
      }
    }
    ASSERT_THAT(times_dealt, testing::Each(1));
    ASSERT_LE(std::ranges::max(loads) - std::ranges::min(loads), std::ranges::max(lengths));
  }
}

TEST(Process, AVariableReplacesTheInheritedOne) {
  EXPECT_EQ(run_process({"printenv", "PATH"}, [] {}, {}, {"PATH=a=b"}).output, "a=b\n");
}

TEST(FloatFormats, EveryFloat16SurvivesARoundTrip) {
  for (uint32_t bits = 0; bits < 0x10000; ++bits) {
    const float value = from_float16(static_cast<uint16_t>(bits));
    if (!std::isnan(value)) {
      ASSERT_EQ(to_float16(value), bits);
    }
  }
}

TEST(FloatFormats, Float16RoundsTiesToEvenAndOverflowsAt65520) {
  EXPECT_EQ(from_float16(to_float16(2049)), 2048);
  EXPECT_EQ(from_float16(to_float16(2051)), 2052);
  EXPECT_EQ(from_float16(to_float16(0x1p-25F)), 0);
  EXPECT_EQ(from_float16(to_float16(0x1.8p-24F)), 0x1p-23F);
  EXPECT_EQ(from_float16(to_float16(65519)), 65504);
  EXPECT_EQ(from_float16(to_float16(-65520)), -INFINITY);
}

TEST(Files, TextReadsTheSameHoweverItWasSaved) {
  const Scratch scratch;
  EXPECT_EQ(read_text(scratch.write("a", "\xEF\xBB\xBFone\r\ntwo\rthree\n")), "one\ntwo\nthree\n");
}

TEST(Files, OtherEncodingsAreRefusedAtTheirLine) {
  const Scratch scratch;
  EXPECT_THAT(input_error([&] { read_text(scratch.write("latin", "a\ncaf\xE9")); }),
              mentions("latin:2", "UTF-8"));
  EXPECT_THAT(input_error([&] { read_text(scratch.write("wide", "a\0b\0"sv)); }),
              mentions("wide:1", "UTF-8"));
  EXPECT_THAT(input_error([&] { read_text(scratch.path()); }), mentions("folder"));
}

TEST(Files, WritingGoesThroughALinkAndLeavesNoDraft) {
  const Scratch scratch;
  std::filesystem::create_symlink(scratch.write("real", "old"), scratch.path("link"));
  any_output(scratch.path("link")).write("new");
  EXPECT_EQ(read_text(scratch.path("real")), "new");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(scratch.path()), {}), 2);
}

TEST(Text, FoldsRunsOfLayers) {
  std::vector<LayerIndex> layers;
  for (const int index : {0, 1, 5, 10, 11, 12}) layers.push_back(LayerIndex{index});
  EXPECT_EQ(layer_list(layers), "layers 0, 1, 5, 10-12");
  EXPECT_EQ(byte_size(1536), "1.50 KiB");
}

TEST(Json, ErrorsNameTheFileAndThePlace) {
  const Json json = Json::parse(R"({"a": {"b": [1, "two"]}})", "f.json");
  EXPECT_THAT(input_error([&] { json["a"]["b"][1].integer(0, 9); }),
              mentions("f.json: a.b[1]: ", "\"two\""));
  EXPECT_THAT(input_error([] { Json::parse("{\n\"a\": }", "f.json"); }),
              mentions("f.json", "line 2"));
  EXPECT_THAT(input_error([] {
                Json::parse(std::string(100000, '[') + std::string(100000, ']'), "f.json");
              }),
              mentions("nested"));
}

TEST(Json, ReadsTheNonFiniteNumbersThatPythonWrites) {
  const Json json = Json::parse(
      R"({"a": [-Infinity, -1, Infinity, {"__float__": "Infinity"}, NaN], "b": "NaN, Infinity"})",
      "f.json");
  EXPECT_EQ(json["a"][0].dump(), R"({"__float__":"-Infinity"})");
  EXPECT_EQ(json["a"][1].real(), -1);
  EXPECT_EQ(json["a"][2].dump(), R"({"__float__":"Infinity"})");
  EXPECT_EQ(json["a"][2].dump(), json["a"][3].dump());
  EXPECT_EQ(json["b"].text(), "NaN, Infinity");
  EXPECT_THAT(input_error([&] { json["a"][2].positive(); }), mentions("a[2]", "found Infinity"));
  EXPECT_THAT(input_error([&] { json["a"][4].real(); }), mentions("a[4]", "found NaN"));
  for (const char* text : {"[Infinit]", "[Infinity1]", "[NaN NaN]", "[--Infinity]", "{NaN: 1}"})
    EXPECT_THAT(input_error([&] { Json::parse(text, "f.json"); }), mentions("not valid")) << text;
}

TEST(Yaml, PythonsInfinityKeepsItsSign) {
  const std::string origin = "f.json";
  const auto items = YamlEntry::parse("[Infinity, -Infinity, toInfinity]", origin).items();
  EXPECT_EQ(items[0].real(), HUGE_VAL);
  EXPECT_EQ(items[1].real(), -HUGE_VAL);
  EXPECT_THAT(input_error([&] { items[2].real(); }), mentions("expected a number"));
}

TEST(Parallel, TheCpusKernelsGiveUpOnceTheirThreadIsStoppedAndRememberNothing) {
  Analyzer analyzer = cpu_analyzer(synthetic_capture(1, 64));
  std::stop_source stop;
  stop.request_stop();
  parallel_stop = stop.get_token();
  EXPECT_THROW(analyze(analyzer, "key: q4_0"), Cancelled);
  parallel_stop = {};
  EXPECT_GT(analyze(analyzer, "key: q4_0").mean(Metric::key_nmse), 1e-3);
}

TEST(Process, PassesArgumentsWithoutAShellAndStopsWhenAsked) {
  EXPECT_EQ(run_process({"echo", "$HOME; *"}, [] {}).output, "$HOME; *\n");
  EXPECT_FALSE(run_process({"false"}, [] {}).succeeded);
  EXPECT_THROW(run_process({"sleep", "600"}, [] { throw Cancelled(); }), Cancelled);
}

}  // namespace
}  // namespace kvlens::test
