#include <random>

#include "core/deploy/engines/allocation.h"
#include "core/deploy/engines/export.h"
#include "core/deploy/engines/served.h"
#include "core/plan/preset/preset_library.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace memory {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;

constexpr int64_t kTokens = 32768;
constexpr double kMiB = 1 << 20;

/// All but each `period`th layer slide.
ModelShape with_windows(ModelShape shape, std::string type, int period, int64_t window) {
  shape.type = std::move(type);
  for (LayerShape& layer : shape.layers)
    layer.attention.window = (to_int(layer.index) + 1) % period == 0 ? 0 : window;
  return shape;
}

ModelShape gemma3_27b() {
  return with_windows(model_shape(62, 128, 32, 16), "gemma3_text", 6, 1024);
}
ModelShape gpt_oss_20b() { return with_windows(model_shape(24, 64, 64, 8), "gpt_oss", 2, 128); }

/// A plan on an H100. With no flags, the engine is set up as an export would set it up.
struct Served {
  Served(const ModelShape& shape, const Engine& engine, const std::string& yaml,
         std::optional<EngineFlags> flags = {}, int64_t context = kTokens)
      : deployment{.target = {&engine}, .context = context, .flags = std::move(flags)},
        plan(resolve_served(preset(yaml), shape, deployment)) {}

  Allocation size(int sequences = 1) const {
    return allocation(plan, deployment, deployment.context, sequences);
  }
  double mib() const { return static_cast<double>(size().bytes) / kMiB; }
  std::vector<std::string> notes() const { return allocation_notes(plan, deployment); }
  std::vector<MemoryOption> options() const {
    return memory_options(plan, *deployment.target.engine, deployment);
  }

  Deployment deployment;
  Plan plan;
};

std::string skipping(const std::string& dtype, const std::string& layers) {
  return fmt::format("base: {}\nignore: [{}]", dtype, layers);
}

TEST(VllmMemory, IsThatOfARecipesCheckpointToo) {
  const ModelShape shape = gemma3_27b();
  const Served own(shape, kVllm, skipping("fp8", "5, 11, 17"));
  const Served recipe(shape, kLlmCompressor, skipping("fp8_tensor", "5, 11, 17"));
  ASSERT_EQ(own.options().size(), 1);
  EXPECT_EQ(recipe.size().bytes, own.size().bytes);
  const Export written =
      prepare_export(recipe.plan, kLlmCompressor, {.deployment = recipe.deployment});
  EXPECT_THAT(written.notes, Contains(testing::HasSubstr(own.options()[0].name + "=" +
                                                         own.options()[0].value + " vllm serve")));

  const Served unserved(shape, kLlmCompressor,
                        "key: &int8 {scale: static, code: int, bits: 8}\nvalue: *int8");
  EXPECT_THAT(unserved.notes(), ElementsAre(testing::StartsWith("vLLM cannot serve this plan")));
}

// The figures are those of vLLM 0.36's planner, which tests/reference/test_memory.py runs.
TEST(VllmMemory, IsWhatItsPlannerGives) {
  struct Case {
    ModelShape shape;
    const char* dtype;
    const char* skipped;
    double mib;
    EngineFlags flags{};
  };
  const EngineFlags packed{{"VLLM_KV_CACHE_LAYOUT", "BLNHC"}};
  for (const Case& row :
       std::vector<Case>{{model_shape(32), "none", "", 4096},
                         {model_shape(32), "int4_per_token_head", "3", 1182},
                         {gpt_oss_20b(), "none", "", 772},
                         {gpt_oss_20b(), "fp8", "5", 419},
                         {gpt_oss_20b(), "int8_per_token_head", "", 410},
                         {gpt_oss_20b(), "int8_per_token_head", "5", 772},
                         {gpt_oss_20b(), "int8_per_token_head", "5", 441, packed},
                         {gpt_oss_20b(), "int4_per_token_head", "0", 386},
                         {gpt_oss_20b(), "int4_per_token_head", "sliding_window", 388},
                         {gemma3_27b(), "none", "", 3070},
                         {gemma3_27b(), "fp8", "", 1535},
                         {gemma3_27b(), "fp8", "0, 1, 60, 61", 1773},
                         {gemma3_27b(), "int4_per_token_head", "", 815},
                         {gemma3_27b(), "int4_per_token_head", "5", 3070},
                         {gemma3_27b(), "int4_per_token_head", "5", 1012, packed},
                         {gemma3_27b(), "turboquant_3bit_nc", "sliding_window", 1775},
                         {gemma3_27b(), "turboquant_4bit_nc", "sliding_window, 5", 3070}}) {
    const Served served(row.shape, kVllm, skipping(row.dtype, row.skipped), row.flags);
    EXPECT_TRUE(served.size().is_engines);
    EXPECT_NEAR(served.mib(), row.mib, 0.51) << row.dtype << " but for " << row.skipped;
  }
}

// The most blocks that one decoding sequence held in vLLM 0.36 on an H100, times a block's bytes.
TEST(VllmMemory, IsWhatTheEngineHeld) {
  const ModelShape gemma = with_windows(model_shape(14, 128, 8, 4), "gemma3_text", 6, 256);
  const ModelShape alternating = with_windows(model_shape(8, 64, 8, 4), "gemma3_text", 2, 128);
  const EngineFlags packed{{"VLLM_KV_CACHE_LAYOUT", "BLNHC"}};
  const auto expect = [](const ModelShape& shape, const char* dtype, const char* skipped,
                         const EngineFlags& flags, double bytes) {
    const Served served(shape, kVllm, skipping(dtype, skipped), flags, 3290);
    EXPECT_NEAR(served.mib() * kMiB, bytes, 0.02 * bytes) << dtype << " but for " << skipped;
  };
  expect(gemma, "none", "", {}, 82 * 262144);
  expect(gemma, "fp8", "0, 1, 12, 13", {}, 90 * 131072);
  expect(gemma, "int8_per_token_head", "0, 1, 12, 13", {}, 98 * 135168);
  expect(gemma, "fp8_per_token_head", "sliding_window", {}, 106 * 135168);
  expect(gemma, "turboquant_4bit_nc", "sliding_window", {}, 106 * 131072);
  expect(gemma, "int4_per_token_head", "5", {}, 82 * 262144);
  expect(gemma, "int4_per_token_head", "5", packed, 112 * 165888);
  expect(gemma, "int4_per_token_head", "5", {{"disable-hybrid-kv-cache-manager", ""}}, 52 * 583680);
  expect(alternating, "int4_per_token_head", "0", {}, 219 * 32768);
  expect(alternating, "int4_per_token_head", "0", packed, 62 * 73728);
}

TEST(VllmMemory, AnExportSetsThePackedLayoutOnlyWhereItSavesAndHasRun) {
  const std::string mixed = skipping("int4_per_token_head", "5");
  Served served(gemma3_27b(), kVllm, mixed);
  ASSERT_EQ(served.options().size(), 1);
  EXPECT_EQ(served.options()[0].value, "BLNHC");
  EXPECT_NEAR(served.mib(), 1012, 0.5);
  EXPECT_THAT(served.notes(), Contains(mentions("need VLLM_KV_CACHE_LAYOUT=BLNHC", "3.03 times")));
  EXPECT_THAT(Served(gemma3_27b(), kVllm, mixed, EngineFlags()).notes(),
              testing::IsSupersetOf({mentions("3.14 times the encoded", "pads smaller pages"),
                                     mentions("This config lacks", "BLNHC")}));

  served.deployment.gpu = load_gpu_profile("a100");
  EXPECT_THAT(served.options(), IsEmpty());
  EXPECT_NEAR(served.mib(), 3070, 0.5);
  EXPECT_THAT(served.notes(), Contains(mentions("67% less", "untested")));

  EXPECT_THAT(Served(model_shape(32), kVllm, mixed).options(), IsEmpty());
  EXPECT_THAT(Served(gemma3_27b(), kVllm, "base: int4_per_token_head").options(), IsEmpty());
  EXPECT_THAT(
      Served(gemma3_27b(), kVllm, mixed, EngineFlags{{"VLLM_KV_CACHE_LAYOUT", "HND"}}).options(),
      IsEmpty());
}

TEST(VllmMemory, TurboQuantUndoesThePackedLayout) {
  const std::string yaml = skipping("turboquant_4bit_nc", "sliding_window");
  EXPECT_THAT(Served(gemma3_27b(), kVllm, yaml).options(), IsEmpty());
  const Served served(gemma3_27b(), kVllm, yaml, EngineFlags{{"VLLM_KV_CACHE_LAYOUT", "BLNHC"}});
  EXPECT_EQ(served.options().at(0).value, "LBNHC");
  EXPECT_NEAR(served.mib(), 1775, 0.5);
}

TEST(VllmMemory, NotesWhatItNeedsToStart) {
  EXPECT_THAT(Served(gemma3_27b(), kVllm, "base: fp8").notes(),
              Contains(mentions("starts only if", "3.50 times", "16384 more tokens")));
  EXPECT_THAT(Served(model_shape(32), kVllm, "base: fp8").notes(), IsEmpty());
}

TEST(LlamaCppMemory, HoldsAWindowAndAMicrobatchInASlidingLayer) {
  constexpr int64_t kCell = 4352;
  const auto bytes = [](std::optional<EngineFlags> flags, int slots = 1) {
    return Served(gemma3_27b(), kLlamaCpp, "base: q8_0", std::move(flags), 8192).size(slots).bytes;
  };
  EXPECT_EQ(bytes({}), 704'118'784);
  EXPECT_EQ(bytes({}, 3), 3 * int64_t{704'118'784});
  EXPECT_EQ(bytes(EngineFlags{{"parallel", "1"}, {"swa-full", ""}}), 62 * 8192 * kCell);
  EXPECT_EQ(bytes(EngineFlags{{"parallel", "1"}, {"ubatch-size", "100"}}),
            (52 * 1280 + 10 * 8192) * kCell);
  EXPECT_EQ(bytes(EngineFlags()), (52 * 4608 + 10 * 8192) * kCell);  // four automatic slots
}

TEST(LlamaCppMemory, IgnoresMistralsWindow) {
  const Served served(with_windows(model_shape(32), "mistral", 99, 4096), kLlamaCpp, "base: none");
  EXPECT_EQ(served.mib(), 4096);
  EXPECT_THAT(served.notes(), ElementsAre(mentions("8.00 times", "ignores this model's sliding")));
}

TEST(SglangMemory, GivesSlidingLayersAShareOfTheTokens) {
  const auto mib = [](const ModelShape& shape, EngineFlags flags) {
    return Served(shape, kSglang, "base: fp8", std::move(flags)).mib();
  };
  EXPECT_NEAR(mib(gpt_oss_20b(), {}), 384 * 1.8, 0.01);
  EXPECT_NEAR(mib(gpt_oss_20b(), {{"swa-full-tokens-ratio", "0.25"}}), 384 * 1.25, 0.01);
  EXPECT_NEAR(mib(gpt_oss_20b(), {{"disable-hybrid-swa-memory", "true"}}), 384 * 2, 0.01);
  EXPECT_NEAR(mib(gemma3_27b(), {}), 62 * 128, 0.01);
  EXPECT_NEAR(mib(gemma3_27b(), {{"attention-backend", "triton"}}), (10 + 0.8 * 52) * 128, 0.21);
  EXPECT_EQ(Served(gpt_oss_20b(), kSglang, "base: fp8", {}, 1001).size().bits_per_value(), 8);
}

TEST(Allocation, IsTheEncodedSizeWhereTheEnginesIsNotKnown) {
  for (const auto& [engine, yaml, words] : {std::tuple(&kVllm, "base: q8_0", "cannot serve"),
                                            std::tuple(&kTensorRtLlm, "base: fp8", "not know")}) {
    const Served served(gemma3_27b(), *engine, yaml);
    EXPECT_FALSE(served.size().is_engines);
    EXPECT_EQ(served.size(5).bytes, 5 * footprint(served.plan, kTokens).bytes);
    EXPECT_THAT(served.notes(), ElementsAre(mentions(words, "encoded sizes")));
  }
}

TEST(Allocation, GrowsWithTokensAndSequencesAndHoldsTheEncodedBytes) {
  std::mt19937 random(1);
  const auto pick = [&](const auto& items) { return items[random() % items.size()]; };
  const std::array<std::string, 9> values{"",   "0", "1",     "48",      "0.1",
                                          "-3", "x", "BLNHC", "16777216"};
  const std::array names{"block-size",
                         "VLLM_KV_CACHE_LAYOUT",
                         "disable-hybrid-kv-cache-manager",
                         "page-size",
                         "swa-full-tokens-ratio",
                         "enable-unified-memory",
                         "disable-radix-cache",
                         "max-running-requests",
                         "ubatch-size",
                         "parallel",
                         "kv-unified",
                         "swa-full",
                         "flash-attn"};
  const std::array plans{std::pair(&kVllm, "fp8"), std::pair(&kVllm, "int4_per_token_head"),
                         std::pair(&kSglang, "fp8"), std::pair(&kLlamaCpp, "q4_0")};
  for (int round = 0; round < 100; ++round) {
    EngineFlags flags;
    for (const char* name : names) {
      if (random() % 3 == 0) flags[name] = pick(values);
    }
    const auto [engine, dtype] = pick(plans);
    const Served served(with_windows(model_shape(pick(std::array{4, 7, 13})), "gpt_oss",
                                     pick(std::array{1, 2, 5, 99}), pick(std::array{1, 100, 4096})),
                        *engine, skipping(dtype, engine == &kVllm && round % 2 == 0 ? "1" : ""),
                        flags);
    const CacheAllocator size(served.plan, served.deployment);
    ASSERT_TRUE(size(1).is_engines);
    for (int64_t tokens = 1; tokens < kMaxTokens; tokens += tokens / 2 + 1) {
      const int sequences = pick(std::array{1, 3, 4, 100});
      const int64_t bytes = size(tokens, sequences).bytes;
      ASSERT_GE(bytes, sequences * footprint(served.plan, tokens).bytes) << round;
      ASSERT_LE(bytes, size(tokens + 1, sequences).bytes) << round;
      ASSERT_LE(bytes, size(2 * tokens, sequences).bytes) << round;
      ASSERT_LE(bytes, size(tokens, sequences + 1).bytes) << round;
    }
  }
}

TEST(Allocation, Saturates) {
  const ModelShape huge = model_shape(64, kMaxHeadDim, kMaxHeads, kMaxHeads);
  for (const Engine* engine : {&kVllm, &kSglang, &kLlamaCpp, &kTensorRtLlm}) {
    EXPECT_EQ(Served(huge, *engine, "base: none", {}, kMaxTokens).size(INT32_MAX).bytes,
              kMostCacheBytes);
  }
}

}  // namespace
}  // namespace memory
}  // namespace kvlens::test
