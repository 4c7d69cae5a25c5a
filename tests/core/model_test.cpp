#include "core/model/forward/model_request.h"
#include "core/model/weights/model_source.h"
#include "core/runtime/codec/fitted_codec.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

Json config(const std::string& type, const std::string& settings = "") {
  return Json::parse(
      fmt::format(R"({{"model_type": "{}", "num_hidden_layers": 4, "hidden_size": 1024,
      "num_attention_heads": 16, "num_key_value_heads": 8, "vocab_size": 99{}{}}})",
                  type, settings.empty() ? "" : ", ", settings),
      "config.json");
}

std::vector<int64_t> windows(const Json& json) {
  std::vector<int64_t> all;
  for (const LayerShape& layer : read_model_shape(json, "m").layers)
    all.push_back(layer.attention.window);
  return all;
}

TEST(Config, AbsentKeysTakeTheFamilysDefaults) {
  EXPECT_EQ(read_model_shape(config("llama"), "m").layers[CacheSlot{0}].dim.key, 64);
  EXPECT_EQ(read_model_shape(config("qwen3"), "m").layers[CacheSlot{0}].dim.key, 128);
  EXPECT_THAT(windows(config("mistral")), testing::Each(4096));
  EXPECT_THAT(windows(config("mistral", R"("sliding_window": null)")), testing::Each(0));
  EXPECT_THAT(windows(config("qwen2", R"("sliding_window": 64)")), testing::Each(0));
  EXPECT_THAT(
      windows(config(
          "qwen2", R"("sliding_window": 64, "use_sliding_window": true, "max_window_layers": 3)")),
      testing::ElementsAre(0, 0, 0, 64));
}

TEST(Config, WhatIsUnsupportedIsRefusedByName) {
  const std::vector<std::pair<Json, std::string>> cases{
      {config("falcon", R"("multi_query": true)"), "model_type: 'falcon' is not supported"},
      {config("mimo_v2_flash"), "model_type: KV Lens cannot run 'mimo_v2_flash' models"},
      {config("qwen3_next", R"("hidden_act": "gelu")"), "hidden_act: recurrent layers run only"},
      {config("gemma4_text", R"("use_bidirectional_attention": "all")"), "use_bidirectional"},
      {config("gemma4_text", R"("vocab_size_per_layer_input": 98)"), "vocab_size_per_layer_input"},
      {config("mixtral", R"("scoring_func": "sigmoid")"), "scoring_func: 'sigmoid'"},
      {config("mistral", R"("rope_parameters": {"llama_4_scaling_beta": 0.1})"),
       "rope_parameters.llama_4_scaling_beta"},
      {config("llama", R"("no_rope_layers": [1, 1, 1, 0])"), "no_rope_layers"},
      {config("phi3", R"("rope_scaling": {"type": "longrope", "short_factor": [1]})"),
       "rope_scaling.short_factor: expected 32 numbers"},
      {config("deepseek_v3", R"("scoring_func": "softmax")"), "scoring_func: 'softmax'"},
      {config("deepseek_v3", R"("n_routed_experts": 20, "moe_intermediate_size": 8)"),
       "n_group: 20 experts cannot be split into 8 equal groups"},
      {config("deepseek_v3", R"("auto_map": {"AutoModel": "own.Code"})"), "auto_map"},
      {config("gemma3_text", R"("attn_logit_softcapping": 50.0)"), "attn_logit_softcapping"},
      {config("llama", R"("rope_parameters": {"rope_type": "dynamic"})"),
       "rope_parameters.rope_type: 'dynamic'"},
      {config("qwen2", R"("rope_scaling": {"mrope_section": [1]})"), "rope_scaling.mrope_section"},
      {config("llama", R"("rope_scaling": {"rope_type": "linear"})"),
       "rope_scaling.factor: missing"},
      {config("llama", R"("partial_rotary_factor": 0.5)"), "partial_rotary_factor"},
      {config("llama", R"("rope_interleaved": true)"), "rope_interleaved"},
      {config("llama", R"("hidden_act": "mish")"), "hidden_act: 'mish'"},
      {config("llama", R"("sliding_window": 64)"), "sliding_window"},
      {config("llama", R"("attn_logit_softcapping": 50.0)"), "attn_logit_softcapping"},
      {config("llama", R"("quantization_config": {"quant_method": "bitsandbytes"})"),
       "quantization_config"},
      {config("llama", R"("auto_map": {"AutoModel": "own.Code"})"), "auto_map"},
      {config("mistral", R"("attention_bias": true)"), "attention_bias"},
      {config("qwen3", R"("layer_types": ["full_attention", "linear_attention"])"),
       "layer_types[1]: 'linear_attention'"},
      {config("llama", R"("head_dim": "64")"), "head_dim: expected a whole number"},
  };
  for (const auto& [json, message] : cases) {
    EXPECT_THAT(input_error([tested = json] { read_decoder_config(tested, "m"); }),
                mentions("config.json: " + message));
  }
}

TEST(Config, TheCacheOfAModelThatCannotBeRunIsStillKnown) {
  EXPECT_EQ(read_model_shape(config("qwen2", R"("rope_scaling": {"type": "dynamic"})"), "m")
                .layers.size(),
            4);
  const Json quantized = config(
      "llama", R"("quantization_config": {"kv_cache_scheme": {}, "quant_method": "bitsandbytes"})");
  EXPECT_NE(read_model_shape(quantized, "m").kv_scheme, KvScheme::none);
  EXPECT_THAT(input_error([&] { read_decoder_config(quantized, "m"); }),
              mentions("quantization_config"));
}

TEST(Config, ALayoutThatIsNotUnderstoodIsRefused) {
  const std::vector<std::pair<Json, std::string>> cases{
      {config("jamba", R"("mamba_d_state": 16)"), "mamba_d_state"},
      {config("deepseek_v3", R"("index_topk": 2048)"), "index_topk"},
      {config("llama", R"("num_kv_shared_layers": 2)"), "num_kv_shared_layers"},
      {config("gemma4_text", R"("per_layer_config": {"3": {"sliding_window": 9}})"),
       "per_layer_config.3.sliding_window"},
      {config("llama", R"("attention_chunk_size": 8192)"), "attention_chunk_size"},
      {config("llama", R"("v_head_dim": 32)"), "v_head_dim"},
      {config("gpt_oss", R"("layer_types": ["chunked_attention"])"), "'chunked_attention'"},
      {config("gpt_oss", R"("layer_types": ["full_attention"])"), "layer_types[1]: missing"},
      {config("qwen3_next", R"("full_attention_interval": 5)"), "no layer of this model has"},
      {config(
           "mllama",
           R"("text_config": {"model_type": "mllama_text_model", "cross_attention_layers": [3]})"),
       "cross_attention_layers may change"},
      {Json::parse(R"({"model_type": "llama"})", "config.json"), "num_attention_heads: missing"},
  };
  for (const auto& [json, message] : cases)
    EXPECT_THAT(input_error([tested = json] { read_model_shape(tested, "m"); }), mentions(message));
}

TEST(Config, YarnStretchesTheContext) {
  const Json stretched = config("qwen3", R"("max_position_embeddings": 40960, "rope_scaling":
      {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 32768})");
  EXPECT_EQ(read_model_shape(stretched, "m").context, 131072);
}

TEST(Config, ACodecFollowsLongropeToItsOtherFrequencies) {
  const DecoderConfig decoder = read_decoder_config(
      config("phi3", R"("head_dim": 4, "original_max_position_embeddings": 16, "rope_scaling":
          {"type": "longrope", "short_factor": [1, 1], "long_factor": [2, 8]})"),
      "m");
  Codec before_rope = codec("int4_minmax");
  before_rope.transforms.get<UndoRope>().enabled = true;
  const auto fitted_at = [&](int64_t length) {
    return FittedCodec(before_rope, {.dim = 4, .rope = decoder.ropes.front().at_length(length)});
  };
  EXPECT_NE(*fitted_at(16).tables, *fitted_at(17).tables);
  EXPECT_EQ(*fitted_at(16).with_frequencies(decoder.ropes.front().when_long.frequencies).tables,
            *fitted_at(17).tables);
}

TEST(Checkpoint, AShardCannotLieOutsideTheFolder) {
  const Scratch scratch;
  EXPECT_THAT(input_error([&] { weight_files(scratch.path()); }), mentions("only safetensors"));
  scratch.write(kShardIndexFile, R"({"weight_map": {"w": "a/../../other.safetensors"}})");
  EXPECT_THAT(input_error([&] { weight_files(scratch.path()); }),
              mentions("weight_map.w: a shard must be inside"));
}

TEST(ModelSource, APathThatIsMissingIsNotTakenForAHubName) {
  for (const char* path : {"./model", "/no/such", "a/b/c", "config.json", "--help", ""}) {
    EXPECT_THAT(input_error([&] { ModelSource(path, {}).name(); }),
                mentions("no such file or folder"))
        << path;
  }
}

TEST(ModelSource, FindsACachedModelWithoutTheClient) {
  const Scratch scratch;
  scratch.write("models--owner--model/refs/main", "abc");
  const std::filesystem::path cached =
      scratch.write("models--owner--model/snapshots/abc/config.json", "{}");
  setenv("HF_HUB_CACHE", scratch.path().c_str(), 1);
  EXPECT_EQ(ModelSource("owner/model", {}).config_file(), cached);
  unsetenv("HF_HUB_CACHE");
}

TEST(Queries, AreSpreadOverTheSecondHalf) {
  for (const int64_t tokens : {1, 2, 7, 64, 129, 2048}) {
    const std::vector<int64_t> positions = spread_queries(tokens, {});
    EXPECT_EQ(std::ssize(positions), std::min<int64_t>(64, (tokens + 1) / 2));
    EXPECT_GE(positions.front(), tokens / 2);
    EXPECT_EQ(positions.back(), tokens - 1);
    EXPECT_EQ(std::ranges::adjacent_find(positions, std::greater_equal<>()), positions.end());
  }
  EXPECT_THAT(spread_queries(4, 99), testing::ElementsAre(0, 1, 2, 3));
}

}  // namespace
}  // namespace kvlens::test
