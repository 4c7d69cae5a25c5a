// What each engine rounds or reorders beside the codecs, and that the measurements follow it.

#include "core/deploy/engines/rounding.h"

#include <random>

#include "core/deploy/engines/served.h"
#include "core/measure/errors/attention_weights.h"
#include "core/measure/errors/channel_order.h"
#include "core/measure/errors/code_usage.h"
#include "core/measure/errors/head_errors.h"
#include "core/measure/errors/rotation_effect.h"
#include "core/runtime/codec/codec_table.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace rounding {
namespace {

using testing::Contains;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pointwise;

constexpr int kAmd = -1;
constexpr CacheSlot kFirst{0};

struct Served {
  std::string engine = "vllm";
  std::string yaml = "base: fp8";
  int capability = 90;
  EngineFlags flags{};
  int dim = 128;
  int kv_heads = 8;
  bool has_sinks = false;
  bool is_mla = false;
  std::string type = "llama";

  Deployment deployment() const {
    Deployment result{.target = {find_engine(engine)}, .flags = flags};
    result.gpu.is_amd = capability == kAmd;
    result.gpu.compute_capability = std::max(capability, 0);
    return result;
  }
  ModelShape shape() const {
    ModelShape result = is_mla ? model_shape(2, 512, 32, 1) : model_shape(2, dim, 32, kv_heads);
    result.type = type;
    for (LayerShape& layer : result.layers) {
      layer.has_sinks = has_sinks;
      if (!is_mla) continue;
      layer.dim.value = 64;
      layer.mla = {128, 128};
    }
    return result;
  }
  Plan plan(const ModelShape& model) const {
    return served_by(resolve(preset(yaml), model), find_engine(engine), deployment());
  }
  EngineRounding rounding() const { return plan(shape()).layers[kFirst].rounding; }
  std::vector<std::string> notes() const { return rounding_notes(plan(shape()), deployment()); }
};

std::string queries_of(const Served& served) { return label_of(served.rounding().queries); }

TEST(Rounding, VllmRoundsQueriesWhereItsDefaultBackendMultipliesInFp8) {
  for (const int capability : {0, 90, 100, 103})
    EXPECT_EQ(queries_of({.capability = capability}), "fp8") << capability;
  for (const int capability : {80, 89, 120, kAmd})
    EXPECT_EQ(queries_of({.capability = capability}), "none") << capability;
  // Triton takes the head sizes and the sinks that the others refuse.
  EXPECT_EQ(queries_of({.capability = 89, .dim = 96}), "fp8");
  EXPECT_EQ(queries_of({.capability = 89, .has_sinks = true}), "fp8");
  EXPECT_EQ(queries_of({.capability = 120, .has_sinks = true}), "none");
  EXPECT_EQ(queries_of({.capability = kAmd, .has_sinks = true}), "fp8");
  EXPECT_EQ(queries_of({.dim = 512}), "none");
  EXPECT_EQ(queries_of({.is_mla = true}), "fp8");
  EXPECT_EQ(queries_of({.capability = 89, .is_mla = true}), "none");
  EXPECT_EQ(queries_of({.yaml = "base: nvfp4", .capability = 100}), "fp8");
  for (const char* name : {"none", "nvfp4", "fp8_e5m2", "fp8_per_token_head", "turboquant_k8v4",
                           "int8_per_token_head", "fp8_channel", "q8_0", "lens4"})
    EXPECT_EQ(queries_of({.yaml = fmt::format("base: {}", name)}), "none") << name;
}

TEST(Rounding, VllmsFlagsChooseTheBackendInEverySpelling) {
  for (const EngineFlags& flags :
       std::vector<EngineFlags>{{{"attention-backend", "TRITON_ATTN"}},
                                {{"attention-backend", "triton_attn"}},
                                {{"attention-config.backend", "TRITON_ATTN"}},
                                {{"attention-config", R"({"backend": "TRITON_ATTN"})"}}})
    EXPECT_EQ(queries_of({.capability = 89, .flags = flags}), "fp8");
  for (const EngineFlags& flags : std::vector<EngineFlags>{
           {{"attention-config.disable_flashinfer_q_quantization", "1"}},
           {{"attention-config.disable-flashinfer-q-quantization", "True"}},
           {{"attention-config", R"({"disable_flashinfer_q_quantization": true})"}}})
    EXPECT_EQ(queries_of({.capability = 100, .flags = flags}), "none");
  for (const char* unreadable : {"$CONFIG", "{", "[1]", R"({"backend": {}})", "{backend: null}"})
    EXPECT_EQ(queries_of({.flags = {{"attention-config", unreadable}}}), "fp8") << unreadable;

  EXPECT_THAT((Served{.flags = {{"attention-backend", "FLASHINFER"}}}.notes()),
              Contains(mentions("XQA", "rounds the queries")));
  EXPECT_THAT((Served{.flags = {{"attention-backend", "CUSTOM"}}}.notes()),
              Contains(mentions("CUSTOM", "is assumed to leave")));
}

TEST(Rounding, OnlyVllmTakesTheCheckpointsQueryScales) {
  ModelShape shape = model_shape(4, 64, 4, 2);
  shape.checkpoint.scales = {{LayerIndex{0}, {{}, {0.5F}}},
                             {LayerIndex{1}, {{}, {1, 2, 4, 3}}},
                             {LayerIndex{2}, {{}, {0}}}};
  const Plan plan = Served().plan(shape);
  EXPECT_EQ(plan.layers[kFirst].rounding, (EngineRounding{codec("fp8_tensor"), {0.5F}}));
  EXPECT_EQ(plan.layers[CacheSlot{1}].rounding, (EngineRounding{codec("fp8_head"), {2, 2, 4, 4}}));
  EXPECT_EQ(plan.layers[CacheSlot{2}].rounding, EngineRounding{codec("fp8")});
  EXPECT_THAT(rounding_notes(plan, {}), Contains(mentions("checkpoint's scales", "layers 0, 1")));
  for (const char* engine : {"sglang", "tensorrt-llm"}) {
    EXPECT_EQ(Served{engine}.plan(shape).layers[kFirst].rounding, EngineRounding{codec("fp8")})
        << engine;
  }
}

TEST(Rounding, SglangCastsQueriesToTheCachesType) {
  EXPECT_EQ(queries_of({"sglang"}), "fp8");
  for (const char* yaml : {"base: fp8_e5m2", "base: fp8_e5m2_tensor"})
    EXPECT_EQ(queries_of({"sglang", yaml}), "fp8_e5m2");
  EXPECT_EQ(queries_of({.engine = "sglang", .yaml = "base: fp8_e5m2", .kv_heads = 32}), "none");
  EXPECT_EQ(queries_of({.engine = "sglang", .capability = 100}), "fp8");
  EXPECT_EQ(queries_of({.engine = "sglang", .capability = 89}), "none");
  EXPECT_EQ(queries_of({.engine = "sglang", .capability = 89, .has_sinks = true}), "fp8");
  EXPECT_EQ(queries_of({.engine = "sglang", .is_mla = true}), "none");
  EXPECT_EQ(queries_of({.engine = "sglang", .flags = {{"decode-attention-backend", "flashinfer"}}}),
            "none");
}

TEST(Rounding, TensorRtLlmRoundsQueriesInItsKernelsForGroupedHeads) {
  EXPECT_EQ(queries_of({"tensorrt-llm"}), "fp8");
  EXPECT_EQ(queries_of({.engine = "tensorrt-llm", .kv_heads = 32}), "none");
  EXPECT_EQ(queries_of({.engine = "tensorrt-llm", .capability = 89}), "none");
}

TEST(Rounding, LlamaCppPairsTheChannelsOfSomeFamiliesAndRoundsQueriesAsItRotatesKeys) {
  const auto of = [](const char* yaml, const char* type = "llama") {
    return Served{.engine = "llama.cpp", .yaml = yaml, .type = type}.rounding();
  };
  const Prefill prefill{.rounds_queries = false};
  EXPECT_EQ(of("base: q4_0"), (EngineRounding{codec("q8_0"), {}, true, prefill}));
  EXPECT_EQ(of("key: q5_1_unrotated"),
            (EngineRounding{codec("q8_0_unrotated"), {}, true, prefill}));
  EXPECT_EQ(of("base: q4_0", "qwen3"), (EngineRounding{codec("q8_0"), {}, false, prefill}));
  for (const char* yaml : {"value: q4_0", "base: fp8", "base: lens4", "key: q8_0\nvalue: lloyd3"})
    EXPECT_EQ(of(yaml), EngineRounding()) << yaml;
  EXPECT_EQ((Served{.engine = "llama.cpp",
                    .yaml = "base: q8_0_unrotated",
                    .is_mla = true,
                    .type = "deepseek_v3"}
                 .rounding()),
            EngineRounding{.pairs_key_channels = true});
}

TEST(Rounding, QueriesCountWithTheKeysAndAPresetsOwnArithmeticWins) {
  EXPECT_EQ(queries_of({.yaml = "key: fp8"}), "fp8");
  EXPECT_EQ(queries_of({.yaml = "value: fp8"}), "none");
  EXPECT_EQ(queries_of({.yaml = "base: fp8\nignore: [0]"}), "fp8");
  EXPECT_EQ(queries_of({.yaml = "base: fp8\nattention: {queries: int8}"}), "none");
  EXPECT_EQ(queries_of({.engine = "none"}), "none");
}

TEST(Rounding, NotesSayWhatIsAssumedAndWhatIsLeftOut) {
  EXPECT_THAT(Served().notes(), ElementsAre(mentions("FLASH_ATTN", "scale of 1"),
                                            mentions("Not simulated", "accumulation", "weights")));
  EXPECT_THAT(Served{.capability = 0}.notes(), Contains(mentions("not known", "H100")));
  EXPECT_THAT(
      Served{.yaml = "base: turboquant_4bit_nc\nignore: []"}.notes(),
      ElementsAre(mentions("prefill", "8192 tokens unquantized"), mentions("Not simulated")));
  EXPECT_THAT((Served{.engine = "llama.cpp", .yaml = "base: q4_0", .type = ""}.notes()),
              Contains(mentions("order of key channels", "not known")));
  EXPECT_THAT((Served{"transformers", "base: quanto4"}.notes()),
              ElementsAre(mentions("the new prompt unquantized"), mentions("Not simulated")));
  EXPECT_THAT(Served{"none"}.notes(), IsEmpty());
  EXPECT_THAT(Served{.yaml = "base: fp8\nignore: [0, 1]"}.notes(), IsEmpty());
}

TEST(ChannelOrder, PairsTheLastChannelsAndIsUndone) {
  const Tensor order = paired(vector_of({9, 0, 1, 2, 3, 4, 5}), 6);
  const auto* first = static_cast<const float*>(order.data);
  EXPECT_THAT(std::vector(first, first + 7), ElementsAre(9, 0, 3, 1, 4, 2, 5));

  std::mt19937 random(3);
  for (int round = 0; round < 20; ++round) {
    const int count = 2 * std::uniform_int_distribution(2, 20)(random);
    const Extent extent{2, std::uniform_int_distribution(1, 2100)(random), count + round % 3};
    const Tensor tensor =
        random_normal(round % 2 == 0 ? DType::bfloat16 : DType::float32, extent, round);
    EXPECT_GT(differing_bytes(paired(tensor, count), tensor), 0);
    EXPECT_EQ(differing_bytes(unpaired(paired(tensor, count), count), tensor), 0);
  }
}

/// Channel 3 is loud. Its block of 32 is channels 0 to 31, or in llama.cpp 0 to 15 and 32 to 47.
Capture with_a_loud_channel() {
  Capture capture = synthetic_capture(2, 64);
  capture.shape.type = "llama";
  for (const CapturedLayer& layer : capture.layers) {
    transform(layer.cache.key, [](float value, int64_t, int64_t, int64_t channel) {
      return channel == 3 ? 20 + value : value;
    });
  }
  return capture;
}

TEST(ChannelOrder, CloseUpsFollowItAndKeepTheModelsChannelNumbers) {
  Analyzer analyzer = cpu_analyzer(with_a_loud_channel());
  const Plan plan = Served{"llama.cpp", "key: q4_0_unrotated"}.plan(analyzer.capture().shape);
  const HeadSample sample = head_sample(analyzer, plan, kFirst, Side::key, 1);
  const Profile channels = head_errors(sample).by_channel;
  double error = 0;
  double signal = 0;
  for (size_t c = 0; c < 64; ++c) {
    EXPECT_EQ(channels.signal[c] > 10, c == 3);
    if (c != 3) {
      EXPECT_EQ(channels.error[c] > 0.3, c % 32 < 16) << c;
    }
    error += channels.error[c] * channels.error[c];
    signal += channels.signal[c] * channels.signal[c];
  }
  EXPECT_NEAR(analyzer.analyze(plan).errors(kFirst)[Metric::key_nmse][1], error / signal, 1e-6);
  EXPECT_NEAR(code_usage(sample).total_error(), 64 * error, 1e-2 * error);
  EXPECT_GT(
      rotation_effect(analyzer, plan.layers[kFirst], kFirst, Side::key, 1).before.channel_rms[3],
      10);
}

TEST(Rounding, TheAttentionWeightsShownGiveTheMeasuredKl) {
  Analyzer analyzer = cpu_analyzer(with_a_loud_channel());
  for (const Served& served :
       {Served(), Served{"llama.cpp", "key: q8_0_unrotated"}, Served{"llama.cpp", "base: q8_0"}}) {
    const Plan plan = served.plan(analyzer.capture().shape);
    double kl = 0;
    for (int query = 0; query < 8; ++query) {
      const AttentionWeights weights =
          attention_weights(analyzer, std::span(&plan, 1), kFirst, 2, query);
      for (size_t i = 0; i < weights.exact.size(); ++i)
        kl += weights.exact[i] * std::log(weights.exact[i] / weights.by_plan[0][i]) / 8;
    }
    EXPECT_NEAR(analyzer.analyze(plan).errors(kFirst)[Metric::attention_kl][2], kl, 1e-2 * kl);
  }
}

TEST(Rounding, ARotationTrialIsWhatTheEngineDoesWithThatRotation) {
  Analyzer analyzer = cpu_analyzer(with_a_loud_channel());
  const ModelShape& shape = analyzer.capture().shape;
  const RotationTrials trials = rotation_trials(
      analyzer, Served{"llama.cpp", "key: q8_0"}.plan(shape), Side::key, RotationChoice::ggml);
  EXPECT_TRUE(trials.at(RotationChoice::none)
                  .plan.acts_like(Served{"llama.cpp", "key: q8_0_unrotated"}.plan(shape)));
}

TEST(Rounding, AnotherTargetIsMeasuredAnewAndAToggledLayerIsNot) {
  Analyzer analyzer = cpu_analyzer(with_a_loud_channel());
  const ModelShape& shape = analyzer.capture().shape;
  for (const Served& served : {Served(), Served{"llama.cpp", "base: q4_0_unrotated"}}) {
    const Analysis alone = analyzer.analyze(Served{"none", served.yaml}.plan(shape));
    EXPECT_FALSE(analyzer.remembered(served.plan(shape)));
    const Analysis own = analyzer.analyze(served.plan(shape));
    EXPECT_NE(own.mean(Metric::attention_kl), alone.mean(Metric::attention_kl));
    EXPECT_EQ(own.mean(Metric::key_nmse) == alone.mean(Metric::key_nmse), served.engine == "vllm");
    EXPECT_EQ(own.mean(Metric::value_nmse), alone.mean(Metric::value_nmse));
    EXPECT_TRUE(
        analyzer.remembered(Served{served.engine, served.yaml + "\nignore: [1]"}.plan(shape)));
  }
}

TEST(ChannelOrder, ACaptureWhosePairsAreNeighboursIsLeftAsItIs) {
  Capture capture = with_a_loud_channel();
  for (CapturedLayer& layer : capture.layers) layer.rope.key.adjacent_pairs = true;
  Analyzer analyzer = cpu_analyzer(capture);
  const auto errors = [&](const char* engine) {
    return analyzer.analyze(Served{engine, "key: q4_0_unrotated"}.plan(capture.shape))
        .errors(kFirst)[Metric::key_nmse];
  };
  EXPECT_THAT(errors("llama.cpp"), Pointwise(DoubleNear(1e-12), errors("none")));
}

TEST(Rounding, ScalesThatDoNotFitTheQueriesAreAnError) {
  Analyzer analyzer = cpu_analyzer(synthetic_capture(1, 16));
  Plan plan = Served().plan(analyzer.capture().shape);
  plan.layers[kFirst].rounding = {codec("fp8_head"), {1, 2, 3}};
  EXPECT_THAT(input_error([&] { analyzer.analyze(plan); }),
              mentions("layer 0, queries", "3 numbers, not 4"));
}

}  // namespace
}  // namespace rounding
}  // namespace kvlens::test
