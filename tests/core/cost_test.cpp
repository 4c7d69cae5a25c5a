#include <random>

#include "core/deploy/cost/estimate_curves.h"
#include "core/deploy/engines/compatibility.h"
#include "core/deploy/import/import.h"
#include "core/model/config/config.h"
#include "core/plan/preset/preset_library.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

/// The test device of tensor_cast, the cost model in Ascend's msmodeling.
GpuProfile test_device(const std::string& rates = "bf16: 353.9, int8: 707.8, fp8: 707.8") {
  return parse_gpu_profile(
      "kvlens_gpu: 1\nmemory_gib: 64\nbandwidth_gb_per_s: 1759.2186044416\n"
      "matrix_tops: {" +
          rates +
          "}\nvector_tops: 11\ncompute_efficiency: 0.7\n"
          "memory_efficiency: 0.6\nmatrix_overhead_us: 5\nvector_overhead_us: 2\n",
      "test.yaml");
}

Preset in_eight_bits(const std::string& codec, const std::string& type) {
  return preset(fmt::format(
      "key: {0}\nvalue: {0}\nattention: {{queries: {1}, probabilities: {1}, query_scale: 1}}",
      codec, type));
}

ModelShape shape_of(const std::string& settings) {
  return read_model_shape(Json::parse("{" + settings + "}", "config.json"), "m");
}

ModelShape deepseek_v3() {
  return shape_of(R"("model_type": "deepseek_v3", "num_hidden_layers": 61, "hidden_size": 7168,
      "num_attention_heads": 128, "num_key_value_heads": 128, "max_position_embeddings": 163840,
      "num_nextn_predict_layers": 1)");
}

ModelShape hybrid() {
  return shape_of(R"("model_type": "qwen3_next", "num_hidden_layers": 48, "hidden_size": 2048,
      "num_attention_heads": 16)");
}

int64_t cache_bytes(const Preset& plan, const ModelShape& shape, const Deployment& deployment) {
  return Estimate(plan, shape, deployment).cache(deployment.context).bytes;
}

TEST(Cost, GivesTheFiguresThatTensorCastGives) {
  struct Row {
    Preset preset;
    double vector, bytes_read, microseconds;
  };
  for (const Row& row : {Row{{}, 1048576, 16793744, 20.9258},
                         Row{in_eight_bits("int8_tensor", "int8"), 2113536, 8396956, 12.9707},
                         Row{in_eight_bits("fp8", "fp8"), 1581056, 8396956, 12.9707}}) {
    const Cost cost = Estimate(row.preset, model_shape(1, 128, 64, 8), {{}, test_device(), 4096})
                          .times(4096)
                          .decode->attention;
    EXPECT_EQ(cost.work.matrix_total(), 134217728);
    EXPECT_EQ(cost.work.vector, row.vector);
    EXPECT_EQ(cost.work.bytes_read, row.bytes_read);
    EXPECT_EQ(cost.work.bytes_written, 16384);
    EXPECT_NEAR(1e6 * cost.seconds(), row.microseconds, 5e-5);
    EXPECT_EQ(cost.bound(), Bound::memory);
  }
}

TEST(Cost, MlaAbsorbsItsExpansionToDecodeAndAppliesItToPrefill) {
  const LayerPlan plain = resolve({}, deepseek_v3()).layers[CacheSlot{0}];
  const LayerPlan rounded =
      resolve(in_eight_bits("fp8", "fp8"), deepseek_v3()).layers[CacheSlot{0}];
  const auto extra = [&](Pass pass) {
    return attention_work(rounded, {}, pass).vector - attention_work(plain, {}, pass).vector;
  };
  // 3 sequences of 1,000 tokens and 128 heads, with 5 new tokens and then 6.
  EXPECT_EQ(attention_work(plain, {}, {3, 1000, 5}).matrix_total(),
            2.0 * 15 * 128 * (128 * 512 + 1000 * 576 + 1000 * 512 + 512 * 128));
  EXPECT_EQ(attention_work(plain, {}, {3, 1000, 6}).matrix_total(),
            2.0 * 18 * 128 * (256 * 512 + 1000 * 192 + 1000 * 128));
  EXPECT_EQ(extra({3, 1000, 5}), 15 * 128 * (4 * 512 + 2 * 1000 + 2 * 128));
  EXPECT_EQ(extra({3, 1000, 6}), 18 * 128 * (2 * 256 + 2 * 1000 + 2 * 128));
}

TEST(Cost, NamesTheLimitThatBinds) {
  const Deployment h100{{}, load_gpu_profile("H100"), 32768};
  const Estimate plain({}, model_shape(1), h100);
  EXPECT_EQ(plain.times(32768).decode->attention.bound(), Bound::memory);
  EXPECT_EQ(plain.times(32768).prefill->attention.bound(), Bound::matrix);
  EXPECT_EQ(plain.times(32768).prefill->quantize.seconds(), 0);
  EXPECT_EQ(plain.times(32768).prefill->cache_write.work.bytes_written, plain.cache(32768).bytes);
  const Estimate coded(preset("base: lens4\nignore: []"), model_shape(1), h100);
  EXPECT_EQ(coded.times(32768).decode->attention.bound(), Bound::vector);
  EXPECT_EQ(coded.times(32768).prefill->quantize.work.bytes_written, coded.cache(32768).bytes);
}

TEST(Cost, LargeGroupsReadTheCacheAgainOnlyIfTheProfileSaysSo) {
  const auto seconds = [](int heads, const GpuProfile& gpu) {
    return Estimate({}, model_shape(1, 128, heads, 1), {{}, gpu, 1})
        .times(1 << 24)
        .decode->attention.seconds();
  };
  GpuProfile gpu = test_device();
  EXPECT_NEAR(seconds(24, gpu) / seconds(8, gpu), 1, 0.01);
  gpu.heads_per_read = 8;
  gpu.reread_speedup = 2;
  EXPECT_NEAR(seconds(16, gpu) / seconds(8, gpu), 1, 0.01);  // 16 bits have a wide kernel
  EXPECT_NEAR(seconds(40, gpu) / seconds(8, gpu), 1.5, 0.01);
}

// These times were measured on an H100, for 32 query heads, 8 KV heads and one sequence of 2k
// tokens.
TEST(Cost, ATrellisPaysForFoldingItsQueriesHoweverShortTheCacheIs) {
  for (const auto& [dim, measured] : {std::pair(128, 25e-6), std::pair(256, 64e-6)}) {
    const Estimate graded(preset("base: lens3_graded"), model_shape(1, dim, 32, 8),
                          {{}, load_gpu_profile("h100"), 1});
    EXPECT_NEAR(graded.times(2048).decode->attention.seconds() / measured, 1, 0.35) << dim;
  }
}

TEST(Cost, EachLayerRunsInItsOwnArithmetic) {
  const Estimate mixed(preset("overrides: [{layers: [1], attention: {queries: int8}}]"),
                       model_shape(2), {{}, test_device(), 64});
  const BySlot<Cost> layers = mixed.attention_costs();
  constexpr double kProduct = 2 * 64 * 32 * 128;
  EXPECT_THAT(layers[CacheSlot{0}].work.matrix, testing::ElementsAre(2 * kProduct, 0, 0));
  EXPECT_THAT(layers[CacheSlot{1}].work.matrix, testing::ElementsAre(kProduct, kProduct, 0));
}

TEST(Cost, AMissingRateIsAnErrorOnlyWhereItIsNeeded) {
  const Deployment a100{{}, load_gpu_profile("a100"), 4096};
  const std::array presets{*find_builtin("fp8"), *find_builtin("fp8_attention")};
  EXPECT_GT(Estimate(presets[0], model_shape(1), a100).times(4096).decode->attention.seconds(), 0);
  EXPECT_THAT(input_error([&] { Estimate(presets[1], model_shape(1), a100).times(4096); }),
              mentions("A100", "no tensor-core throughput for fp8"));
  const EstimateCurves curves = estimate_curves(presets, model_shape(1), a100);
  EXPECT_TRUE(curves.plans[1].chosen.times.decode && !curves.plans[2].chosen.times.decode);
  EXPECT_THAT(curves.plans[2].speed_notes, testing::Contains(mentions("cannot be estimated")));
}

TEST(GpuProfile, AllVariantsOfFp8ShareOneRate) {
  EXPECT_EQ(test_device("fp8_e4m3: 700, float8_e5m2: 700").matrix_rate(OperandType::fp8), 700e12);
  EXPECT_THAT(input_error([] { test_device("fp8_e4m3: 700, fp8_e5m2: 350"); }),
              mentions("test.yaml:4:", "350 conflicts with 700"));
  for (const char* rate : {"bf16: 0", "bf16: .nan", "bf16: fast", "tf32: 100"})
    EXPECT_THAT(input_error([&] { test_device(rate); }), mentions("test.yaml:4:")) << rate;
}

TEST(GpuProfile, HasAllOfItsRatesOrNone) {
  const std::string memory = "kvlens_gpu: 1\nmemory_gib: 8\n";
  const GpuProfile gpu = parse_gpu_profile(memory, "a.yaml");
  const Estimate estimate({}, model_shape(1), {.gpu = gpu, .context = 1024, .weight_bytes = 0});
  EXPECT_EQ(estimate.capacity().value().sequences, 1843);  // 0.9 * 8 GiB / 4 MiB
  EXPECT_FALSE(estimate.times(1024).attention);
  EXPECT_THAT(input_error([&] { parse_gpu_profile(memory + "vector_tops: 9", "a.yaml"); }),
              mentions("bandwidth_gb_per_s is missing"));
}

TEST(GpuProfile, EachBuiltInHasItsSourcesAndIsFoundByAnySpelling) {
  for (const char* name : {"A100", "h100", "H200", "b200", "L40S", "RTX 4090", "mi300x"})
    EXPECT_FALSE(load_gpu_profile(name).sources.empty()) << name;
  EXPECT_EQ(load_gpu_profile(KVLENS_SOURCE_DIR "/presets/gpus/h100.yaml"),
            load_gpu_profile("h100"));
  EXPECT_THAT(input_error([] { load_gpu_profile("v100"); }), mentions("a100, ", "b200"));
}

TEST(Estimate, AnMlaCacheHasNoHeadsAndIsWholeOnEveryGpu) {
  Deployment deployment{{}, test_device(), 1};
  EXPECT_EQ(cache_bytes({}, deepseek_v3(), deployment), 70272);
  deployment.gpus = 8;
  EXPECT_EQ(cache_bytes({}, deepseek_v3(), deployment), 70272);
  deployment.drafts = true;
  EXPECT_EQ(cache_bytes({}, deepseek_v3(), deployment), 62 * 1152);
  const Plan drafting =
      Estimate(preset("base: fp8\nignore: [-1]"), deepseek_v3(), deployment).shard();
  EXPECT_THAT(layers_where(drafting, &LayerPlan::ignored), testing::ElementsAre(LayerIndex{60}));
}

TEST(Estimate, SlidingLayersHoldOnlyTheirWindow) {
  const ModelShape gpt_oss = shape_of(R"("model_type": "gpt_oss", "num_hidden_layers": 24,
      "hidden_size": 2880, "num_attention_heads": 64)");
  EXPECT_EQ(cache_bytes({}, gpt_oss, {{}, test_device(), 131072}),
            int64_t{12} * 2048 * (131072 + 128));
  EXPECT_EQ(cache_bytes({}, gpt_oss, {{}, test_device(), 100}), 24 * 2048 * 100);
  const Estimate estimate({}, gpt_oss, {{}, test_device(), 131072});
  EXPECT_LT(estimate.attention_costs().front().work.bytes(), 150 * 2048);
}

TEST(Estimate, GpusBeyondTheKvHeadsHoldCopies) {
  const auto on = [](int gpus) {
    return cache_bytes({}, model_shape(1, 128, 48, 4), {.gpu = {}, .context = 1, .gpus = gpus});
  };
  EXPECT_THAT((std::array{on(1), on(2), on(4), on(8)}), testing::ElementsAre(2048, 1024, 512, 512));
  EXPECT_THAT(input_error([&] { on(3); }), mentions("cannot be split evenly over 3 GPUs"));
}

TEST(Estimate, LlamaCppGivesEachGpuWholeLayers) {
  Deployment deployment{.target = {&kLlamaCpp}, .context = 4096, .gpus = 3};
  constexpr int64_t kLayer = int64_t{4096} * 4096;
  // With the output layer there are 33, so the GPUs get 11, 11 and 10 that have a cache.
  const Estimate estimate({}, model_shape(32), deployment);
  EXPECT_EQ(estimate.cache(4096).bytes, 11 * kLayer);
  EXPECT_EQ(estimate.total_cache().bytes, 32 * kLayer);
  deployment.flags = EngineFlags{{"split-mode", "tensor"}};
  EXPECT_THAT(input_error([&] { Estimate({}, model_shape(32), deployment); }),
              mentions("cannot be split evenly"));
}

TEST(Estimate, OnlyGpusThatTheSplitModeAllowsAreProposed) {
  const ModelShape nine_heads = model_shape(8, 128, 9, 3);
  Deployment deployment{.target = {&kLlamaCpp}, .context = 64, .weight_bytes = int64_t{200} << 30};
  EXPECT_EQ(fewest_gpus(nine_heads, deployment), 4);
  deployment.flags = EngineFlags{{"split-mode", "tensor"}};
  EXPECT_EQ(fewest_gpus(nine_heads, deployment), 1);
}

TEST(Estimate, TensorRtLlmsShareIsOfWhatTheWeightsLeave) {
  const auto room_gib = [](const Engine& engine) {
    const Deployment deployment{
        .target = {&engine}, .context = 64, .utilization = 0.5, .weight_bytes = int64_t{60} << 30};
    return Estimate({}, model_shape(2), deployment).capacity().value().room_bytes >> 30;
  };
  EXPECT_EQ(room_gib(kTensorRtLlm), 10);
  EXPECT_EQ(room_gib(kVllm), 0);
}

TEST(Estimate, WhatFitsInAnEngineIsTheMostThatFits) {
  std::mt19937 random(2);
  const ModelShape gemma = shape_of(R"("model_type": "gemma3_text", "num_hidden_layers": 12,
      "hidden_size": 2304, "num_attention_heads": 8, "num_key_value_heads": 4)");
  for (int trial = 0; trial < 60; ++trial) {
    const Deployment deployment{
        .target = {std::array{&kVllm, &kSglang, &kLlamaCpp}[trial % 3]},
        .gpu = gpu_with_memory(static_cast<int64_t>(8 + random() % 8) << 30),
        .context = 1 + static_cast<int64_t>(random() % 32768),
        .batch = 1 + static_cast<int>(random() % 100),
        .gpus = 1 << random() % 3};
    const Estimate estimate({}, gemma, deployment);
    const Capacity fit = estimate.capacity().value();
    const auto sequences = static_cast<int>(fit.sequences);
    EXPECT_LE(estimate.cache(deployment.context, sequences).bytes, fit.room_bytes);
    EXPECT_GT(estimate.needed_bytes(deployment.context, sequences + 1), fit.room_bytes);
    EXPECT_LE(estimate.batch_bytes(fit.longest_context), fit.room_bytes);
    EXPECT_TRUE(fit.longest_context == gemma.context ||
                estimate.needed_bytes(fit.longest_context + 1, deployment.batch) > fit.room_bytes);
  }
}

TEST(Estimate, NothingFitsWhereVllmWouldNotStart) {
  const ModelShape sliding =
      shape_of(R"("model_type": "mistral", "num_hidden_layers": 2, "hidden_size": 1024,
      "num_attention_heads": 8, "num_key_value_heads": 8, "sliding_window": 1024, "max_position_embeddings": 32768)");
  constexpr int64_t kToken = 8192;
  Deployment deployment{.target = {&kVllm}, .context = 32768, .utilization = 1};
  deployment.weight_bytes = deployment.gpu.memory_bytes - 4096 * kToken;
  // Two batches of 8,192 tokens are in flight, so the window does not bound a prefill of under 17k.
  const Capacity fit = Estimate({}, sliding, deployment).capacity().value();
  EXPECT_EQ(std::tie(fit.sequences, fit.tokens, fit.longest_context), std::tuple(0, 0, 4096 - 64));
  deployment.flags = EngineFlags{{"max-num-batched-tokens", "1024"}};
  EXPECT_EQ(Estimate({}, sliding, deployment).capacity().value().sequences, 4096 / (1024 + 64));
}

TEST(Estimate, WhatFitsIsTheMostThatFits) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const Preset& chosen = builtin_presets()[random() % builtin_presets().size()];
    const Deployment deployment{.gpu = test_device(),
                                .context = 1 + static_cast<int64_t>(random() % 32768),
                                .batch = 1 + static_cast<int>(random() % 4000),
                                .gpus = 1 << random() % 4,
                                .weight_bytes = static_cast<int64_t>(random() % 50) << 30};
    const Estimate estimate(chosen, hybrid(), deployment);
    const Capacity fit = estimate.capacity().value();
    const int64_t sequence = estimate.batch_bytes(deployment.context) / deployment.batch;
    EXPECT_TRUE(fit.sequences * sequence <= fit.room_bytes &&
                (fit.sequences + 1) * sequence > fit.room_bytes);
    EXPECT_EQ(fit.tokens / deployment.context, fit.sequences);
    EXPECT_TRUE(fit.longest_context == 0 ||
                estimate.batch_bytes(fit.longest_context) <= fit.room_bytes);
    EXPECT_TRUE(fit.longest_context == hybrid().context ||
                estimate.batch_bytes(fit.longest_context + 1) > fit.room_bytes)
        << chosen.name;
  }
}

TEST(Engines, VllmSkipsNoLayersOfAHybridModel) {
  const Preset served = for_model(load_preset("turboquant_4bit_nc"), hybrid()).preset;
  EXPECT_TRUE(served.ignore.empty());
  EXPECT_TRUE(check_compatibility(resolve(served, hybrid()), kVllm).can_serve());
  for (const char* yaml : {"kvlens: 1\nbase: turboquant_k8v4", "kv-cache-dtype: turboquant_k8v4"}) {
    EXPECT_TRUE(import_preset({"a.yaml", yaml}, hybrid()).preset.ignore.empty());
    EXPECT_EQ(import_preset({"a.yaml", yaml}, model_shape(8)).preset.ignore.size(), 4);
  }
}

TEST(Engines, VllmHasNoTurboQuantWithSinks) {
  const ModelShape gpt_oss = shape_of(R"("model_type": "gpt_oss", "num_hidden_layers": 8,
      "hidden_size": 2880, "num_attention_heads": 64)");
  const Preset full_layers = preset("base: turboquant_k8v4\nignore: [0, 1, -1, sliding_window]");
  EXPECT_THAT(check_compatibility(resolve(full_layers, gpt_oss), kVllm).differences,
              testing::ElementsAre(mentions("layers 3, 5", "sinks")));
}

TEST(Engines, FewSettingsServeMla) {
  const auto serves = [](const Engine& engine, const char* name) {
    return check_compatibility(resolve(*find_builtin(name), deepseek_v3()), engine).can_serve();
  };
  EXPECT_TRUE(serves(kVllm, "fp8") && serves(kLlamaCpp, "q8_0_unrotated"));
  EXPECT_FALSE(serves(kVllm, "turboquant_k8v4") || serves(kVllm, "int8_per_token_head") ||
               serves(kLlamaCpp, "q8_0") || serves(kLlmCompressor, "fp8_head"));
}

}  // namespace
}  // namespace kvlens::test
