// Decode attention over a paged cache, against float64 attention over the same cache decoded.

#include <cmath>
#include <random>

#include "core/measure/tuning/search_space.h"
#include "core/model/capture/capture_file.h"
#include "core/plan/preset/preset_library.h"
#include "core/runtime/backend/softmax_state.h"
#include "tests/backend/backend_fixture.h"
#include "tests/support/attend_case.h"

namespace kvlens::test {
namespace {

using Attend = BackendTest;
INSTANTIATE_TEST_SUITE_P(, Attend, BackendTest::devices_and_emulated(), BackendTest::name);

/// For what each of the CPU's instruction sets does in its own way.
using AttendEverywhere = BackendTest;
INSTANTIATE_TEST_SUITE_P(, AttendEverywhere, BackendTest::all_and_emulated(), BackendTest::name);

constexpr double kTolerance = 5e-3;

LayerShape layer(int heads, int kv_heads, int dim) {
  return {{}, "", heads, kv_heads, {dim, dim}, {1 / std::sqrt(static_cast<float>(dim))}};
}

/// For codecs that must run in a fused kernel.
double error_of(AttendCase& tested) {
  EXPECT_TRUE(tested.attention->is_fused());
  return tested.run_and_compare();
}
double error_of(AttendCase&& tested) { return error_of(tested); }

void check_fused_pairs(Backend& backend, int dim) {
  for (const char* name : kFusedPresets) {
    AttendCase tested(backend, name, layer(8, 2, dim), {1, 333, 0, 16, 17, 95});
    EXPECT_LT(error_of(tested), kTolerance) << name;
  }
}

// Apart, so that a sanitizer can run them side by side.
TEST_P(Attend, EachFusedPairMatchesAtRaggedLengthsAndSize64) { check_fused_pairs(*backend, 64); }
TEST_P(Attend, EachFusedPairMatchesAtRaggedLengthsAndSize128) { check_fused_pairs(*backend, 128); }
TEST_P(Attend, EachFusedPairMatchesAtRaggedLengthsAndSize256) { check_fused_pairs(*backend, 256); }

TEST_P(Attend, StaysFusedUnderOtherRotationsScalesAndNoRope) {
  std::mt19937 generator(2);
  for (const char* name :
       {"fp8_channel", "fp8_tensor", "int8_head", "fastdeploy_fp8", "int8_per_token_head",
        "turboquant_k3v4_nc", "q8_0_unrotated", "q4_0_unrotated", "lens4"}) {
    CodecPair codecs(name);
    for (int trial = 0; trial < 3; ++trial) {
      AttendCase tested(*backend, codecs, layer(4, 2, 64), {45, 7});
      SCOPED_TRACE(label_of(codecs.key) + " and " + label_of(codecs.value));
      EXPECT_LT(error_of(tested), kTolerance);
      codecs.rope = trial == 1 ? plain_rope(64) : Rope();
      for (const Side side : kSides) {
        Codec& codec = codecs[side];
        Rotate& rotate = codec.transforms.get<Rotate>();
        rotate.kind =
            std::array{Rotation::none, Rotation::hadamard, Rotation::vllm}[generator() % 3];
        rotate.seed = generator() % 5;
        codec.norm_correction = false;
        codec = nearest_valid(codec);
      }
    }
  }
}

// The reference reads the cache as the general path decodes it, so a skipped transform would show.
TEST_P(Attend, EveryTransformIsFoldedInOrTheCacheIsDecodedFirst) {
  Transforms().for_each([&]<typename Transform>(const Transform&) {
    for (const char* name : {"int8_per_token_head", "turboquant_4bit_nc", "lens4"}) {
      for (const Side side : kSides) {
        CodecPair codecs(name);
        for (const Codec& variant : variants_with<Transform>(codecs[side])) {
          codecs[side] = variant;
          AttendCase tested(*backend, codecs, layer(4, 2, 64), {45, 7});
          EXPECT_LT(tested.run_and_compare(), kTolerance)
              << name << " with " << name_of(side) << "s in " << label_of(variant);
        }
      }
    }
  });
}

TEST(SoftmaxState, MergesInAnyGroupingAndSurvivesBeingEmpty) {
  using State = SoftmaxState;
  const auto merged = [](State a, const State& b) {
    a.rescale_to(std::max(a.row_max, b.row_max));
    a.merge(b);
    return a;
  };
  const State nothing = merged({}, {});
  EXPECT_EQ(nothing.sum_exp, 0);
  EXPECT_EQ(nothing.normalizer(), 0);

  // Tokens with base-2 scores of 300, 301 and 302 have weights of 1/4, 1/2 and 1.
  const State a{300, 1, 4};
  const State b{301, 1, 2};
  const State c{302, 1, -1};
  for (const State& all :
       {merged(merged(merged(nothing, a), b), c), merged(merged(c, nothing), merged(b, a))}) {
    EXPECT_EQ(std::tuple(all.row_max, all.sum_exp, all.sum_offset), std::tuple(302, 1.75F, 1));
  }
}

TEST_P(Attend, OnAGpuOtherCodecsAndSizesAreDecodedFirst) {
  for (const auto& [name, dim] :
       {std::pair("kivi2", 64), std::pair("kvquant3", 128), std::pair("turboquant_prod3", 64),
        std::pair("lens4", 72), std::pair("turboquant_4bit_nc", 80), std::pair("mxfp4", 192)}) {
    AttendCase tested(*backend, name, layer(4, 2, dim), {70, 5, 129}, {{.keep = {2, 9}}});
    EXPECT_EQ(tested.attention->is_fused(), !runs_gpu_kernels()) << name;
    EXPECT_LT(tested.run_and_compare(), kTolerance) << name;
  }
}

TEST_P(Attend, TakesAnyGroupAndKeysWiderThanValues) {
  for (const int group : {1, 3, 8, 12, 17, 130}) {
    EXPECT_LT(error_of(AttendCase(*backend, "lens4", layer(3 * group, 3, 64), {40, 100})),
              kTolerance)
        << group;
  }
  LayerShape uneven = layer(4, 2, 192);
  uneven.dim.value = 72;
  EXPECT_LT(error_of(AttendCase(*backend, "none", uneven, {50, 31})), kTolerance);
}

TEST_P(Attend, RespectsWindowCapAndPageSize) {
  LayerShape shape = layer(4, 2, 64);
  shape.attention = {0.5F, 37, 4};
  for (const char* name : {"none", "turboquant_3bit_nc", "lens4"}) {
    EXPECT_LT(error_of(AttendCase(*backend, name, shape, {20, 37, 38, 200}, {{48}})), kTolerance)
        << name;
  }
}

TEST_P(Attend, SeesOnlyTheNewestChunk) {
  LayerShape shape = layer(4, 2, 64);
  shape.attention = {0.5F, 37, 0, true};
  for (const char* name : {"none", "turboquant_3bit_nc", "lens4"}) {
    EXPECT_LT(error_of(AttendCase(*backend, name, shape, {0, 20, 37, 38, 74, 200}, {{48}})),
              kTolerance)
        << name;
  }
}

TEST_P(Attend, SplitsLongSequencesAndPacksManyShortOnesAndRepeatsExactly) {
  std::mt19937 generator(1);
  std::vector<int64_t> lengths(150);
  for (int64_t& length : lengths) length = static_cast<int64_t>(generator() % 40);
  lengths[70] = 40'000;
  for (const char* name : {"none", "turboquant_4bit_nc", "lens4"}) {
    AttendCase tested(*backend, name, layer(8, 2, 64), lengths);
    EXPECT_LT(error_of(tested), kTolerance) << name;
    const Tensor first = tested.copy_of_outputs();
    tested.attention->run();
    EXPECT_EQ(differing_bytes(first, tested.copy_of_outputs()), 0) << name;
  }
}

// Past 1,024 rows, a worker takes three rounds to find its first.
TEST_P(Attend, FindsItsWorkAmongManyRowsOfWhichMostHaveNoPackedTokens) {
  std::vector<int64_t> lengths(1100);
  for (size_t i = 0; i < lengths.size(); i += 7) lengths[i] = static_cast<int64_t>(i % 9);
  for (const int row : {0, 31, 32, 255, 256, 1023, 1024, 1099}) lengths[row] = 70;
  EXPECT_LT(error_of(AttendCase(*backend, "fp8", layer(1, 1, 64), lengths, {{.keep = {2, 6}}})),
            kTolerance);
}

TEST_P(Attend, MergesInTwoRoundsThePartialsOfFewSequencesOnOneKvHead) {
  if (GetParam() == kEmulatedCuda) backend = make_emulated_backend({.processors = 132});
  for (const auto& [name, dim, lengths] :
       {std::tuple("turboquant_4bit_nc", 128, std::vector<int64_t>{9000}),
        std::tuple("lens4", 128, std::vector<int64_t>{530, 500}),
        std::tuple("fp8", 256, std::vector<int64_t>{0, 3000}),
        std::tuple("q4_0", 64, std::vector<int64_t>{2000})}) {
    AttendCase tested(*backend, name, layer(3, 1, dim), lengths);
    EXPECT_LT(error_of(tested), kTolerance) << name;
    const Tensor first = tested.copy_of_outputs();
    tested.attention->run();
    EXPECT_EQ(differing_bytes(first, tested.copy_of_outputs()), 0) << name;
  }
}

TEST_P(Attend, SurvivesScoresThatKeepRisingAndValuesOfAnySize) {
  for (const char* name : {"none", "int8_per_token_head", "turboquant_k8v4"}) {
    for (const float size : {1e-3F, 1e3F}) {
      AttendCase tested(*backend, name, layer(64, 64, 64), {2000});
      tested.fill([&](Side side, float value, int64_t, int64_t token, int64_t) {
        return side == Side::value ? value * size : value * static_cast<float>(token) / 50;
      });
      EXPECT_LT(error_of(tested), kTolerance) << name << " with values of " << size;
    }
  }
}

TEST_P(Attend, MatchesOnARealModelsKeysValuesAndQueries) {
  const Capture capture = read_capture(KVLENS_SAMPLE_CAPTURE);
  for (const char* name : kFusedPresets) {
    double worst = 0;
    for (const CacheSlot slot : capture.layers.indices()) {
      if (to_int(slot) % 4 != 0) continue;
      AttendCase tested(*backend, name, capture.shape.layers[slot], capture.layers[slot],
                        {{.keep = find_builtin(name)->keep}});
      worst = std::max(worst, error_of(tested));
    }
    EXPECT_LT(worst, kTolerance) << name;
  }
}

TEST_P(AttendEverywhere, TakesEveryCodecThatTheTunerChoosesByDefault) {
  const BySide<std::vector<Codec>> all = own_codecs();
  for (size_t i = 0; i < all.key.size(); ++i) {
    const CodecPair codecs(all.key[i], all.value[i % all.value.size()]);
    const int dim = i % 4 == 0 ? 256 : i % 2 == 0 ? 64 : 128;
    EXPECT_LT(
        error_of(AttendCase(*backend, codecs, layer(4, 2, dim), {290, 33}, {{.keep = {4, 32}}})),
        kTolerance)
        << label_of(codecs.key) << " at " << dim;
  }
}

CodecPair with_long_trellis(CodecPair codecs) {
  codecs.key.code = codecs.value.code = Code::trellis;
  return codecs;
}

TEST_P(Attend, TakesATrellisAtAnyHeadSizeInWholeGroups) {
  for (const BySide<int> dim : {BySide<int>{16, 16}, {48, 48}, {80, 80}, {96, 96}, {192, 128}}) {
    LayerShape shape = layer(4, 2, dim.key);
    shape.dim = dim;
    for (const char* values : {"unbiased7", "graded2"}) {
      const CodecPair codecs(codec("graded4"), codec(values));
      for (const CodecPair& pair : {codecs, with_long_trellis(codecs)}) {
        EXPECT_LT(error_of(AttendCase(*backend, pair, shape, {270, 16}, {{.keep = {1, 2}}})),
                  kTolerance)
            << label_of(pair.value) << " at " << dim.key;
      }
    }
  }
}

TEST_P(Attend, TurnsQueriesForAnyKindOfRopeAndBlock) {
  Rope partial = plain_rope(16);
  Rope adjacent = plain_rope(48);
  adjacent.adjacent_pairs = true;
  for (const Rope& rope : {Rope(), partial, adjacent}) {
    for (const char* name : {"lens4", "lens3_graded"}) {
      CodecPair codecs(name);
      codecs.rope = rope;
      if (codecs.key.is_graded()) codecs.key.transforms.get<BlockRope>().tokens = 48;
      EXPECT_LT(error_of(AttendCase(*backend, codecs, layer(4, 2, 64), {700, 49})), kTolerance)
          << name << " with " << rope.pairs() << " pairs";
    }
  }
}

// Each worker must meet several blocks, as at this size it folds the queries for two at once.
TEST_P(Attend, TurnsQueriesForBlockAfterBlockAtSize256) {
  CodecPair codecs("lens3_graded");
  codecs.key.transforms.get<BlockRope>().tokens = 32;
  LayerShape shape = layer(8, 4, 256);
  shape.attention.scale = 0.5F;  // or the values' mean would hide an error in the scores
  const int64_t length = GetParam() == kCuda ? 26'000 : 600;
  EXPECT_LT(error_of(AttendCase(*backend, codecs, shape, {length, 70})), kTolerance);
}

// The window keeps the values' mean from hiding an error in the scores.
TEST_P(Attend, TurnsQueriesAccuratelyFarIntoASequence) {
  LayerShape shape = layer(4, 1, 64);
  shape.attention.window = 20;
  for (const char* name : {"lens4", "lens3_graded"})
    EXPECT_LT(error_of(AttendCase(*backend, name, shape, {131'080})), kTolerance) << name;
}

// Qwen2's keys have biases of several hundred, in the channels that RoPE hardly turns.
TEST_P(Attend, KeepsItsAccuracyBesideAHugeMeanKey) {
  CapturedLayer sample = synthetic_capture(1, 600).layers.front();
  sample.rope.key = plain_rope(64);
  sample.rope.key.frequencies[31] = 0;
  transform(sample.cache.key, [](float value, int64_t, int64_t, int64_t channel) {
    return channel % 32 == 31 ? 8 * std::round(value) + 400 : value;
  });
  EXPECT_LT(
      error_of(AttendCase(*backend, "lens3_graded", layer(4, 2, 64), sample, {{.keep = {4, 32}}})),
      kTolerance);
}

TEST_P(AttendEverywhere, MatchesOnSeededMixesOfAllOptions) {
  std::mt19937 generator(5);
  const auto any = [&]<typename Item>(std::initializer_list<Item> items) {
    return items.begin()[generator() % items.size()];
  };
  for (int trial = 0; trial < 40; ++trial) {
    const char* name = any({"none", "fp8", "turboquant_4bit_nc", "lens4", "lens3_graded"});
    LayerShape shape = layer(2 * any({1, 3, 4, 12}), 2, any({64, 64, 128}));
    shape.has_sinks = any({false, true});
    shape.attention.cap = any({0.0F, 0.0F, 3.0F});
    shape.attention.window = any({0, 0, 5, 70});
    shape.attention.is_chunked = shape.attention.window > 0 && any({false, true});
    AttendOptions options{{any({16, 32}),
                           {any({0, 1, 4, 20}), any({0, 3, 32}), any({1, 1, 8})},
                           any({DType::bfloat16, DType::float16})}};
    options.padding = any({0, 2});
    if (any({false, true})) options.queries = DType::float32;
    std::vector<int64_t> lengths;
    for (int i = 0; i < 3; ++i) {
      options.new_tokens.push_back(trial % 3 == 0 ? 1 : any({i == 0 ? 1 : 0, 1, 2, 5, 19}));
      lengths.push_back(options.new_tokens.back() + any({0, 3, 17, 40, 270}));
    }
    if (name == std::string_view("none") || options.keep != Keep()) options.queries.reset();
    EXPECT_LT(error_of(AttendCase(*backend, name, shape, lengths, options)), kTolerance)
        << "trial " << trial << " with " << name;
  }
}

TEST_P(Attend, PrefillsALongChunkOverAPackedPrefix) {
  AttendCase tested(*backend, "lens3_graded", layer(6, 2, 64), {400, 150, 77},
                    {{.keep = {4, 32}}, {140, 150, 1}});
  EXPECT_LT(error_of(tested), kTolerance);
}

TEST_P(Attend, MixesMlasLatentAndScoresItsRopeKeyToo) {
  LayerShape shape{{}, "", 20, 1, {512, 64}, {0.07F}, MlaHeadDims()};
  for (const char* name : {"none", "fp8", "fp8_channel", "lens4", "lens3_graded", "q8_0"}) {
    AttendCase tested(*backend, name, shape, {90, 0, 18}, {{.keep = {1, 5}}, {2, 0, 1}});
    EXPECT_EQ(tested.attention->is_fused(), !runs_gpu_kernels() || name != std::string("q8_0"));
    EXPECT_LT(tested.run_and_compare(), kTolerance) << name;
  }
  shape.dim = {48, 16};
  const CodecPair graded(codec("graded4"), codec("graded3"));
  EXPECT_LT(AttendCase(*backend, graded, shape, {300, 7}).run_and_compare(), kTolerance);
}

TEST(AttendOnASmallGpu, DecodesFirstWhereTheTablesLeaveNoRoom) {
  const std::unique_ptr<Backend> rtx = make_emulated_backend({.shared_bytes = 99 * 1024});
  for (const int bits : {3, 6}) {
    const CodecPair codecs =
        with_long_trellis({codec("graded" + std::to_string(bits)), codec("unbiased7")});
    AttendCase tested(*rtx, codecs, layer(4, 2, 256), {50});
    EXPECT_EQ(tested.attention->is_fused(), bits == 3);
    EXPECT_LT(tested.run_and_compare(), kTolerance) << bits;
  }
}

TEST_P(Attend, AHeadSizeWithNoKernelIsRefused) {
  if (!runs_gpu_kernels()) {
    EXPECT_LT(AttendCase(*backend, "fp8", layer(2, 1, 576), {20}).run_and_compare(), kTolerance);
    return;
  }
  EXPECT_THAT(input_error([&] { AttendCase(*backend, "fp8", layer(2, 1, 576), {20}); }),
              mentions("up to 256", "576"));
}

}  // namespace
}  // namespace kvlens::test
