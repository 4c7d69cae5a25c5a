// The shapes of caches, from configs. tests/reference/test_sizing.py holds them to transformers.

#include <random>

#include "core/deploy/cost/estimate.h"
#include "core/deploy/engines/export.h"
#include "core/deploy/engines/served.h"
#include "core/model/config/config.h"
#include "core/model/config/decoder_config.h"
#include "core/workbench/tables/deployment_text.h"
#include "core/workbench/tables/estimate_tables.h"
#include "core/workbench/tables/serving_summary.h"
#include "tests/support/exchange.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace sizing {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;

constexpr int64_t kLength = 32768;
constexpr int64_t kMebibyte = 1 << 20;

/// Later keys win.
std::string config_text(std::string_view type, int layers, std::string_view more = "") {
  return fmt::format(R"({{"model_type": "{}", "num_hidden_layers": {}, "hidden_size": 4096,
      "num_attention_heads": 32, "num_key_value_heads": 8, "intermediate_size": 8192,
      "vocab_size": 1000, "max_position_embeddings": 131072{}{}}})",
                     type, layers, more.empty() ? "" : ", ", more);
}

ModelShape parsed(const std::string& text) {
  return read_model_shape(Json::parse(text, "c.json"), "m");
}

ModelShape sized(std::string_view type, int layers, std::string_view more = "") {
  return parsed(config_text(type, layers, more));
}

std::string refusal(std::string_view type, std::string_view more) {
  return input_error([&] { sized(type, 4, more); });
}

ModelShape mamba_hybrid() {
  return sized("nemotron_h", 8,
               R"("hybrid_override_pattern": "M-M*EM*-", "time_step_limit": [0.0, Infinity])");
}
ModelShape delta_hybrid() {
  return sized("qwen3_5_text", 64, R"("num_key_value_heads": 4, "head_dim": 256,
      "linear_num_value_heads": 48, "mamba_ssm_dtype": "float32")");
}
ModelShape with_shared_kv() { return sized("gemma4_text", 24, R"("num_kv_shared_layers": 12)"); }
ModelShape with_indexer() { return sized("deepseek_v32", 4, R"("n_routed_experts": 0)"); }
ModelShape compressed() {
  return sized("deepseek_v4", 4, R"("n_routed_experts": 0, "compress_ratios": [0, 4, 128, 4, 0])");
}

Estimate served(const ModelShape& shape, const Engine* engine,
                const std::string& yaml = "base: none", std::optional<EngineFlags> flags = {},
                int gpus = 1) {
  return {preset(yaml),
          shape,
          {.target = {engine}, .context = kLength, .gpus = gpus, .flags = std::move(flags)}};
}

double token_size(const ModelShape& shape) { return bytes_per_token(resolve({}, shape), 1024); }

TEST(Sizing, TakesOrdinaryModels) {
  EXPECT_EQ(token_size(sized("mixtral", 32, R"("sliding_window": null)")), 32 * 8 * 128 * 4);
  EXPECT_EQ(
      token_size(sized("minimax_m2", 62, R"("hidden_size": 3072, "num_attention_heads": 48)")),
      62 * 8 * 128 * 4);
  EXPECT_EQ(token_size(parsed(R"({"model_type": "kimi_k25", "text_config": )" +
                              config_text("kimi_k2", 61) + "}")),
            61 * 576 * 2);
  const ModelShape ministral = sized("mistral", 3, R"("sliding_window": 99,
      "layer_types": ["full_attention", "sliding_attention", "sliding_attention"])");
  EXPECT_THAT(to_ints(LayerSelector("sliding_window").matches(ministral)), ElementsAre(1, 2));
  EXPECT_THAT(refusal("nemotron_h", R"("time_step_limit": [0.0, Infinity])"),
              mentions("hybrid_override_pattern: missing", "'nemotron_h'"));
}

TEST(Sizing, KnowsWhatEachLayerIs) {
  const ModelShape mamba = mamba_hybrid();
  EXPECT_THAT(to_ints(mamba.recurrent_layers), ElementsAre(0, 2, 5));
  EXPECT_EQ(mamba.recurrence, "Mamba-2");
  EXPECT_EQ(mamba.mixer_of(LayerIndex{4}), Mixer::none);
  const ModelShape shared = with_shared_kv();
  EXPECT_EQ(shared.slot_read_by(LayerIndex{12}), CacheSlot{10});
  EXPECT_EQ(shared.slot_read_by(LayerIndex{23}), CacheSlot{11});
  EXPECT_THAT(refusal("gemma4_text", R"("num_kv_shared_layers": 2)"),
              mentions("layer 3 has no earlier layer"));
  const ModelShape blocks = sized("nemotron-nas", 3, R"("block_configs": [
      {"attention": {"n_heads_in_group": 8}, "ffn": {"ffn_mult": 2.625}},
      {"attention": {"no_op": true}, "ffn": {"ffn_mult": 1}},
      {"attention": {"n_heads_in_group": 2}, "ffn": {"no_op": true}}])");
  EXPECT_EQ(token_size(blocks), (4 + 16) * 128 * 4);
  EXPECT_EQ(blocks.mixer_of(LayerIndex{1}), Mixer::none);
  EXPECT_EQ(blocks.non_cache.value().weight_bytes,
            2 * 4096 * (2 * 1000 + 4 * 4096 + 2 * 20 * 128 + 3 * (7168 + 2816)));
}

TEST(Sizing, APresetIsToldWhatALayerWithNoCacheIs) {
  const auto warnings = [](const ModelShape& shape, const char* layers) {
    return resolve(preset(fmt::format("base: fp8\nignore: [{}]", layers)), shape).warnings;
  };
  EXPECT_THAT(warnings(mamba_hybrid(), "2, 1, 0-3, 9"),
              ElementsAre(mentions("Layer 2 is a Mamba-2 layer"), mentions("only an MLP"),
                          mentions("matches no layer")));
  for (const char* last : {"-1", "'re:.*layers.23'"})
    EXPECT_THAT(warnings(with_shared_kv(), last),
                ElementsAre(mentions("Layer 23", "name layer 11")));
}

TEST(Sizing, AChunkCountsAtItsFullestAndIsNoSlidingWindow) {
  const ModelShape shape = sized("llama4_text", 4);
  EXPECT_EQ(footprint(resolve({}, shape), 8193).bytes, (3 * 8192 + 8193) * 4096);
  EXPECT_THAT(LayerSelector("sliding_window").matches(shape), IsEmpty());
}

TEST(AssumedType, IsMarkedWhereverItsSizeIsShown) {
  const ModelShape shape = sized("novel", 4, R"("hidden_act": "silu", "rope_theta": 1e6,
      "pad_token_id": 3, "kv_lora_rank": null, "use_sliding_window": false, "sliding_window": 9)");
  ASSERT_TRUE(shape.is_assumed);
  EXPECT_EQ(token_size(shape), 4 * 8 * 128 * 4);
  EXPECT_EQ(shape.non_cache.value().weight_bytes, sized("llama", 4).non_cache.value().weight_bytes);
  const std::vector estimates{served(shape, &kVllm)};
  const Deployment& deployment = estimates[0].deployment();
  EXPECT_THAT(estimates[0].warnings(), Contains(kAssumedSizes));
  EXPECT_THAT(estimate_tables(estimates, deployment, "m", {})[0].notes, Contains(kAssumedSizes));
  EXPECT_THAT(allocation_text(estimates[0].shard(), Allocation()), mentions("assumed"));
  EXPECT_THAT(serving_summary({}, shape, deployment, {}).subject, mentions("assumed"));
  EXPECT_FALSE(sized("llama", 4).is_assumed);
}

TEST(AssumedType, HasNoWeightsUnlessItsMlpIsPlain) {
  for (const char* more :
       {"", R"("hidden_act": "gelu")", R"("hidden_act": "silu", "num_experts": 8)"})
    EXPECT_EQ(sized("novel", 4, more).non_cache.value().weight_bytes, std::nullopt) << more;
}

TEST(AssumedType, AnyKeyInDoubtIsNamed) {
  for (const std::string key :
       {"sliding_window", "kv_lora_rank", "v_head_dim", "num_kv_shared_layers", "cla_share_factor",
        "mamba_d_state", "num_loops", "swa_rope_theta", "something_new", "moe_attention_heads"}) {
    EXPECT_THAT(
        refusal("novel", "\"" + key + "\": 2"),
        mentions("'novel' is not supported", key + " may change", "capture.py", "qwen3_5,",
                 "deepseek_v32", "analyze, calibrate, study, resolve, export and estimate"));
  }
  EXPECT_THAT(refusal("novel", R"("layer_types": ["full_attention", "conv"])"),
              mentions("layer_types may"));
  EXPECT_THAT(refusal("novel", R"("architectures": ["NovelModel"])"), mentions("architectures"));
}

TEST(Sizing, TakesARecurrenceThatCannotRun) {
  const std::string text = config_text("qwen3_5_text", 4, R"("output_gate_type": "sigmoid")");
  EXPECT_TRUE(parsed(text).is_hybrid);
  EXPECT_THAT(input_error([&] { read_decoder_config(Json::parse(text, "c.json"), "m"); }),
              mentions("output_gate_type", "only with silu"));
}

TEST(AssumedType, AWrapperIsSizedByItsTextButDoesNotRun) {
  const auto wrapped = [](const std::string& text, const std::string& more = "") {
    return R"({"model_type": "novel_vl", )" + more + R"("text_config": )" + text + "}";
  };
  const std::string text = wrapped(config_text("llama", 4));
  EXPECT_TRUE(parsed(text).is_assumed);
  EXPECT_THAT(input_error([&] { TextConfig(Json::parse(text, "c.json")).check_runs(); }),
              mentions("cannot run 'novel_vl'", "estimate"));
  EXPECT_THAT(input_error([&] {
                parsed(wrapped(config_text("llama", 4), R"("cross_layer_interval": 4, )"));
              }),
              mentions("cross_layer_interval"));
  // A nested config leaves out its class's defaults.
  EXPECT_THAT(input_error([&] { parsed(wrapped(config_text("novel", 4))); }),
              mentions("no head_dim"));
}

// One layer's state is 10,240 x 3 inputs of its convolution, and 48 x 128 x 128 numbers.
TEST(RecurrentState, IsAsEachEngineAllocatesIt) {
  constexpr int64_t kInputs = 30720, kNumbers = 786432, kLayers = 48;
  constexpr int64_t kState = kLayers * (2 * kInputs + 4 * kNumbers);
  const auto state = [](const Engine* engine, std::optional<EngineFlags> flags = {}) {
    return served(delta_hybrid(), engine, "base: none", std::move(flags)).total_cache().state_bytes;
  };
  EXPECT_EQ(state(nullptr), kState);
  constexpr int64_t kPage = int64_t{832} * 4096;
  EXPECT_EQ(state(&kVllm), 2 * kLayers * kPage);
  EXPECT_EQ(state(&kVllm, {{{"enable-prefix-caching", "false"}}}), kLayers * kPage);
  EXPECT_EQ(state(&kLlamaCpp), kLayers * 4 * (kInputs + kNumbers));
  EXPECT_EQ(state(&kLlamaCpp, EngineFlags()), 4 * state(&kLlamaCpp));
  EXPECT_NEAR(state(&kSglang), 0.9 * 2048 * kMebibyte, 1);
  EXPECT_EQ(state(&kSglang, {{{"max-mamba-cache-size", "9"}}}), 10 * kState);
}

TEST(RecurrentState, GoesWithItsLayersWhereAnEngineDealsThemOut) {
  for (const int gpus : {2, 3, 8}) {
    const Estimate split = served(mamba_hybrid(), &kLlamaCpp, "base: none", {}, gpus);
    EXPECT_EQ(split.total_cache().state_bytes,
              served(mamba_hybrid(), &kLlamaCpp).total_cache().state_bytes);
  }
  const Estimate halves = served(delta_hybrid(), &kLlamaCpp, "base: none", {}, 2);
  EXPECT_EQ(halves.cache(kLength).state_bytes, halves.total_cache().state_bytes / 48 * 25);
}

TEST(SharedCache, VllmSkipsAllOfItsLayersOrNone) {
  const ModelShape shape = sized("gemma4_text", 8, R"("num_kv_shared_layers": 2)");
  const Plan plan = resolve(preset("base: fp8\nignore: [4]"), shape);
  const std::string config = prepare_export(plan, kVllm, {}).files[0].content;
  EXPECT_THAT(config, mentions("skip-layers: [4, 6]"));
  EXPECT_THAT(unquantized(plan_of(config, shape)), ElementsAre(4));
  EXPECT_THAT(diagnostics(config, shape), testing::Each(testing::Not(mentions("layer 6"))));
  EXPECT_THAT(diagnostics("kv-cache-dtype: fp8\nkv-cache-dtype-skip-layers: [4]", shape),
              Contains(mentions("Layer 4's KV cache is shared with layer 6")));
}

TEST(SharedCache, IsCountedOnceButBySglangAndIsTimedForEachReader) {
  const ModelShape shared = with_shared_kv();
  const ModelShape owners = sized("gemma4_text", 12);
  const ModelShape unshared = sized("gemma4_text", 24);
  for (const Engine* engine : std::array<const Engine*, 4>{nullptr, &kVllm, &kLlamaCpp, &kSglang}) {
    EXPECT_EQ(served(shared, engine).total_cache().bytes,
              served(engine == &kSglang ? unshared : owners, engine).total_cache().bytes);
  }
  EXPECT_NEAR(served(shared, nullptr).times(kLength).attention.value(),
              served(unshared, nullptr).times(kLength).attention.value(), 1e-12);
}

TEST(SparseAttention, HasItsIndexerInEachEnginesFormat) {
  const auto token = [](const Engine* engine, const char* yaml) {
    return served(with_indexer(), engine, yaml).total_cache().bytes / kLength / 4;
  };
  EXPECT_EQ(token(nullptr, "base: fp8"), 576 + 256);
  for (const Engine* engine : {&kVllm, &kSglang}) {
    EXPECT_EQ(token(engine, "base: none"), 1152 + 132);
    EXPECT_EQ(token(engine, "base: fp8"), 656 + 132);
  }
  EXPECT_EQ(token(&kLlamaCpp, "base: none"), 1152 + 256);
  EXPECT_THAT(served(with_indexer(), &kVllm, "base: fp8").memory_notes(),
              Contains(mentions("fp8_ds_mla")));
}

TEST(SparseAttention, VllmCachesGlm5InFp8OnBlackwellUnasked) {
  const ModelShape glm = sized("glm_moe_dsa", 4, R"("n_routed_experts": 0)");
  const Estimate estimate({}, glm, {{&kVllm}, load_gpu_profile("b200"), kLength});
  EXPECT_EQ(estimate.total_cache().bytes / kLength / 4, 576 + 132);
  EXPECT_THAT(estimate.memory_notes(), Contains(mentions("FP8 already")));
}

TEST(SparseAttention, HasNoTimesAndNoSizeThatIsNotKnown) {
  for (const Engine* engine : std::array<const Engine*, 2>{nullptr, &kVllm}) {
    EXPECT_EQ(served(with_indexer(), engine).times(kLength).attention, std::nullopt);
    EXPECT_THAT(served(with_indexer(), engine).speed_notes(),
                ElementsAre(mentions("sparse attention")));
  }
  EXPECT_EQ(served(compressed(), &kVllm).total_cache().bytes,
            served(compressed(), &kVllm, "base: fp8").total_cache().bytes);
  EXPECT_FALSE(served(compressed(), &kSglang).total_cache().is_engines);
  EXPECT_THAT(served(compressed(), &kSglang).memory_notes(),
              ElementsAre(mentions("compressed caches")));
}

TEST(LlamaCppMemory, F32TakesFourBytesAndEmbeddingsStayOnTheHost) {
  ModelShape shape = sized("llama", 4);
  const Estimate wide = served(shape, &kLlamaCpp, "base: none", {{{"cache-type-k", "f32"}}});
  EXPECT_EQ(wide.total_cache().bits_per_value(), 24);
  EXPECT_THAT(wide.memory_notes(), ElementsAre(mentions("f32")));
  EXPECT_EQ(imported("llama-server -m m.gguf -ctk f32", shape, "run.sh")
                .server.value()
                .flags["cache-type-k"],
            "f32");
  shape.non_cache.value().host_weight_bytes = 1000;
  EXPECT_EQ(served(shape, &kLlamaCpp).capacity().value().weight_bytes + 1000,
            served(shape, &kVllm).capacity().value().weight_bytes);
}

TEST(Sizing, NoSizeFallsAsTokensOrSequencesGrow) {
  std::mt19937 random(2);
  const std::array values{"", "0", "1", "0.1", "false", "float32", "fp8", "BLHNC", "16777216"};
  for (const ModelShape& shape : {mamba_hybrid(), delta_hybrid(), with_shared_kv(), with_indexer(),
                                  compressed(), sized("llama4_text", 8)}) {
    for (int round = 0; round < 12; ++round) {
      EngineFlags flags;
      for (const char* name :
           {"enable-prefix-caching", "mamba-ssm-cache-dtype", "mamba-cache-dtype",
            "mamba-ssm-dtype", "mamba-full-memory-ratio", "max-mamba-cache-size",
            "disable-radix-cache", "parallel", "block-size", "VLLM_KV_CACHE_LAYOUT"}) {
        if (random() % 3 == 0) flags[name] = values[random() % values.size()];
      }
      const Engine* engine =
          std::array<const Engine*, 4>{nullptr, &kVllm, &kSglang, &kLlamaCpp}[round % 4];
      const Estimate estimate = served(shape, engine, "base: none", flags);
      for (int64_t tokens = 1; tokens < kMaxTokens; tokens += tokens / 2 + 1) {
        const int64_t bytes = estimate.needed_bytes(tokens, 3);
        ASSERT_LE(bytes, estimate.needed_bytes(tokens + 1, 3)) << shape.type << round;
        ASSERT_LE(bytes, estimate.needed_bytes(tokens, 4)) << shape.type << round;
      }
    }
  }
}

}  // namespace
}  // namespace sizing
}  // namespace kvlens::test
