// What is read from a quantized checkpoint: its KV scheme and scales, and its weights' formats.

#include <cmath>

#include "core/model/capture/capture_file.h"
#include "core/model/config/decoder_config.h"
#include "core/model/weights/checkpoint_config.h"
#include "core/model/weights/model_source.h"
#include "core/model/weights/weight_files.h"
#include "core/runtime/backend/cpu/cpu_backend.h"
#include "tests/support/exchange.h"

namespace kvlens::test::checkpoints {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr const char* kModelOptKv = R"({"producer": {"name": "modelopt"},
    "quantization": {"quant_algo": null, "kv_cache_quant_algo": "FP8"}})";
constexpr const char* kQuarkKv = R"({"quant_method": "quark",
    "global_quant_config": {"weight": null}, "export": {"kv_cache_group": ["*k_proj", "*v_proj"]},
    "layer_quant_config": {
      "*q_proj": {"output_tensors": {"dtype": "int8"}},
      "*k_proj": {"output_tensors": {"dtype": "fp8_e4m3", "qscheme": "per_tensor"}}}})";

/// A layer has 4 · 2¹⁶ weights in attention and 6 · 2¹⁶ in its MLP. The head has 2¹⁸.
std::string small_config(const std::string& more = "", const std::string& type = "llama") {
  return fmt::format(R"({{"model_type": "{}", "num_hidden_layers": 2, "hidden_size": 256,
      "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 128, "intermediate_size": 512,
      "vocab_size": 1024, "torch_dtype": "bfloat16"{}{}}})",
                     type, more.empty() ? "" : ", ", more);
}

std::string quantized(const std::string& settings) {
  return R"("quantization_config": )" + settings;
}

ModelShape shape_of(const std::string& config) {
  return read_model_shape(Json::parse(config, "config.json"), "m");
}

class CheckpointFolder : public testing::Test {
 protected:
  CheckpointFolder() { scratch.write("config.json", small_config()); }

  void put(const std::string& name, const std::vector<float>& values) {
    weights.tensors[name] = stored_tensor(vector_of(values));
    // The output gate does not write a model's own files.
    write_safetensors(any_output(scratch.path("draft")), weights);
    std::filesystem::rename(scratch.path("draft"), scratch.path(kWeightsFile));
  }
  void put_scale(int layer, const std::string& name, float scale) {
    put(fmt::format("model.layers.{}.self_attn.{}", layer, name), {scale});
  }
  ModelShape shape() const { return ModelSource(scratch.path(), {}).shape(); }
  Plan as_preset() const { return resolve(load_preset(scratch.path(), shape()).preset, shape()); }

  Scratch scratch;
  Safetensors weights;
};

TEST(KvScheme, IsFoundInEachToolsLayoutAndInEachPlace) {
  const std::vector<std::tuple<std::string, KvScheme, std::string>> cases{
      {kModelOptKv, KvScheme::fp8_tensor, "modelopt"},
      {R"({"quantization": {"quant_algo": "NVFP4", "kv_cache_quant_algo": "NVFP4"}})",
       KvScheme::nvfp4, "modelopt"},
      {R"({"quant_method": "modelopt_fp4", "quant_algo": "NVFP4",
           "kv_cache_scheme": {"type": "float", "num_bits": 4, "group_size": 16}})",
       KvScheme::nvfp4, "modelopt"},
      {R"({"quant_algo": "FP8", "kv_cache_quant_algo": "INT8"})", KvScheme::other, "modelopt"},
      {R"({"quant_method": "FP8", "kv_cache_scheme": "static"})", KvScheme::fp8_tensor, "fp8"},
      {R"({"quant_method": "fp8"})", KvScheme::none, "fp8"},
      {kQuarkKv, KvScheme::fp8_tensor, "quark"},
      {R"({"quant_method": "quark", "export": {"kv_cache_group": []}})", KvScheme::none, "quark"},
      {R"({"quant_method": "compressed_tensors", "kv_cache_scheme": {"type": "float"}})",
       KvScheme::fp8_tensor, "compressed-tensors"}};
  for (const auto& [settings, scheme, method] : cases) {
    for (const std::string& place : {quantized(settings), R"("compression_config": )" + settings,
                                     R"("text_config": {)" + quantized(settings) + "}"}) {
      const ModelShape shape = shape_of(small_config(place));
      EXPECT_EQ(shape.kv_scheme, scheme) << place;
      EXPECT_EQ(shape.checkpoint, (CheckpointTraits{"bfloat16", method})) << place;
    }
  }
}

TEST_F(CheckpointFolder, ModelOptsFileCountsBesideItsOwnConfigOnly) {
  scratch.write(kModelOptFile, kModelOptKv);
  EXPECT_EQ(shape().kv_scheme, KvScheme::fp8_tensor);
  EXPECT_EQ(ModelSource(scratch.path("config.json"), {}).shape().kv_scheme, KvScheme::fp8_tensor);
  EXPECT_EQ(ModelSource(scratch.write("other.json", small_config()), {}).shape().kv_scheme,
            KvScheme::none);
  EXPECT_NO_THROW(read_decoder_config(ModelSource(scratch.path(), {}).config(), "m"));

  scratch.write("config.json", small_config(quantized(R"({"quant_algo": "FP8"})")));
  EXPECT_EQ(shape().kv_scheme, KvScheme::fp8_tensor);
  scratch.write("config.json", small_config(quantized(R"({"quant_method": "awq"})")));
  EXPECT_EQ(shape().kv_scheme, KvScheme::none);

  scratch.write("config.json", small_config());
  scratch.write(kModelOptFile, "{");
  EXPECT_THAT(input_error([&] { shape(); }), mentions("hf_quant_config.json: not valid JSON"));
}

TEST_F(CheckpointFolder, ScalesAreReadUnderEachNameThatEnginesMap) {
  scratch.write("config.json",
                small_config(quantized(R"({"quant_method": "fp8", "kv_cache_scheme": "static"})")));
  for (const auto& [key, value, query] : std::vector<std::array<std::string, 3>>{
           {"k_scale", "v_scale", "q_scale"},
           {"attn.k_scale", "attn.v_scale", "attn.q_scale"},
           {"k_proj.k_scale", "v_proj.v_scale", "q_scale"},
           {"qkv_proj.k_scale", "qkv_proj.v_scale", "q_scale"},
           {"k_proj.output_scale", "v_proj.output_scale", "q_proj.output_scale"},
           {"k_cache.scale", "v_cache.scale", "q.scale"},
           {"kv_scale", "kv_scale", "q_scale"}}) {
    SCOPED_TRACE(key);
    weights = {};
    put("model.norm.weight", {1, 2});
    const std::string id = shape().weights_id;
    put_scale(1, value, 3);
    put_scale(1, key, 2);
    put_scale(1, query, 4);
    const float value_scale = key == value ? 2 : 3;
    EXPECT_EQ(shape().checkpoint.scales,
              (std::map<LayerIndex, DeclaredScales>{{LayerIndex{0}, {}},
                                                    {LayerIndex{1}, {{{2}, {value_scale}}, {4}}}}));
    EXPECT_EQ(shape().weights_id, id);
    const Plan plan = as_preset();
    EXPECT_THAT(fit_in(plan.layers[CacheSlot{1}], Side::value).scale, ElementsAre(value_scale));
    EXPECT_THAT(fit_in(plan.layers[CacheSlot{0}], Side::key).scale, ElementsAre(1));
  }
}

TEST_F(CheckpointFolder, ADeclaredCacheWithNoScalesHasAScaleOfOne) {
  put("model.norm.weight", {1});
  EXPECT_THAT(shape().checkpoint.scales, IsEmpty());
  scratch.write(kModelOptFile, kModelOptKv);
  EXPECT_EQ(as_preset().layers[CacheSlot{0}].codecs.key, codec("fp8"));
}

TEST_F(CheckpointFolder, ASavedCaptureKeepsWhatTheWeightsTold) {
  scratch.write(kModelOptFile, kModelOptKv);
  put_scale(0, "k_proj.k_scale", 0.02F);
  put_scale(1, "k_proj.k_scale", NAN);
  put("model.norm.weight", {1, 2, 3});
  Capture capture = synthetic_capture(2, 16);
  capture.shape.checkpoint = shape().checkpoint;
  capture.shape.non_cache = shape().non_cache;
  capture.config = ModelSource(scratch.path(), {}).config().dump();
  write_capture(any_output(scratch.path("capture.bin")), capture, *make_cpu_backend());
  const ModelShape read = read_capture(scratch.path("capture.bin")).shape;
  EXPECT_EQ(read.kv_scheme, KvScheme::fp8_tensor);
  EXPECT_EQ(read.checkpoint, shape().checkpoint);
  EXPECT_EQ(read.non_cache.value().weight_bytes, 6);
  EXPECT_TRUE(read.non_cache.value().is_read);
}

WeightQuantization quantization_in(const std::string& settings) {
  const Json config = Json::parse(small_config(quantized("{" + settings + "}")), "config.json");
  return read_decoder_config(config, "m").quantization;
}

TEST(WeightQuantization, WhatWouldGiveAWrongResultIsRefusedByName) {
  const std::string compressed = R"("quant_method": "compressed-tensors", )";
  const std::string gptq = R"("quant_method": "gptq", "bits": 4, )";
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"("quant_method": "bitsandbytes")", "the method 'bitsandbytes'"},
      {R"("quant_method": "quark", "global_quant_config": {"weight": {"dtype": "int4"}})",
       "the method 'quark'"},
      {compressed + R"("format": "marlin-24")", "format: 'marlin-24'"},
      {compressed + R"("config_groups": {"a": {"format": "lut-b"}})", "a.format: 'lut-b'"},
      {compressed + R"("sparsity_config": {"format": "sparse-24-bitmask"})", "'sparse-24-bitmask'"},
      {compressed + R"("transform_config": {"config_groups": {"R3": {"apply": [
           {"location": "weight_input"}, {"location": "k_cache"}]}}})",
       "R3.apply[1].location: a transform at 'k_cache'"},
      {R"("quantization": {"quant_algo": "NVFP4_SVD"})", "quant_algo: 'NVFP4_SVD'"},
      {R"("quant_algo": "MIXED_PRECISION", "quantized_layers": {"a": {"quant_algo": "IQ1_S"}})",
       "a.quant_algo: 'IQ1_S'"},
      {R"("quant_method": "awq", "bits": 4, "version": "gemv")", "version: 'gemv'"},
      {R"("quant_method": "awq")", "bits: missing"},
      {gptq + R"("checkpoint_format": "marlin")", "checkpoint_format: 'marlin'"},
      {gptq + R"("rotation": "hadamard")", "rotation"},
      {gptq + R"("dynamic": {"+:.*down_proj": {"bits": 5}})", "bits: this width"},
      {R"("quant_method": "fp8", "weight_scale_semantics": "inverse")", "weight_scale_semantics"},
      {R"("quant_method": "fp8", "weight_block_size": [128, 0])", "weight_block_size[1]"}};
  for (const auto& [settings, message] : cases)
    EXPECT_THAT(input_error([tested = settings] { quantization_in(tested); }), mentions(message));
  EXPECT_NO_THROW(quantization_in(compressed + R"("sparsity_config": {}, "transform_config":
      {"config_groups": {"R1": {"apply": [{"location": "weight_output"}]}}})"));
  EXPECT_NO_THROW(read_decoder_config(Json::parse(small_config(quantized(kQuarkKv)), "c"), "m"));
}

TEST(WeightQuantization, QuantizedActivationsGetOneNote) {
  const std::vector<std::pair<std::string, size_t>> cases{
      {R"("quant_method": "fp8")", 1},
      {R"("quant_method": "awq", "bits": 4)", 0},
      {R"("quant_algo": "W4A16_NVFP4")", 0},
      {R"("quant_algo": "MIXED_PRECISION", "quantized_layers": {"a": {"quant_algo": "FP8"},
          "b": {"quant_algo": "W4A16_AWQ"}, "c": {"quant_algo": "NVFP4"}})",
       1},
      {R"("quant_method": "compressed-tensors", "config_groups": {
          "attention": {"input_activations": {"type": "float"}, "targets": ["LlamaAttention"]}})",
       0}};
  for (const auto& [settings, notes] : cases)
    EXPECT_EQ(quantization_in(settings).notes.size(), notes) << settings;
}

TEST(WeightBytes, FollowEachToolsFormatAndIgnoreList) {
  constexpr double kMatrix = 1 << 16;
  constexpr double kHead = 1 << 18;
  constexpr double kInt4 = 0.5 + 2.5 / 128;  // a scale and a zero point for each 128
  const auto with = [](double each, double plain_matrices = 0) {
    return 4 * kHead + kMatrix * ((20 - plain_matrices) * each + 2 * plain_matrices);
  };
  const std::vector<std::pair<std::string, double>> cases{
      {R"("quant_method": "fp8")", with(1)},
      {R"("quant_method": "fp8", "ignored_layers": ["model.layers.0.mlp.down_proj"])", with(1, 2)},
      {R"("quant_method": "fp8", "modules_to_not_convert": ["mlp.gate", "self_attn"])", with(1, 8)},
      {R"("quant_method": "awq", "bits": 4, "group_size": 128,
          "modules_to_not_convert": ["model.layers.1."])",
       with(kInt4, 10)},
      {R"("quant_method": "gptq", "bits": 8, "group_size": -1, "lm_head": true)", with(1) - kHead},
      {R"("quant_method": "gptq", "bits": 4, "group_size": 128,
          "dynamic": {"-:.*o_proj": {}, "+:.*down_proj": {"bits": 8, "group_size": -1}})",
       with(kInt4, 2) + 4 * kMatrix * (1 - kInt4)},
      {R"("quantization": {"quant_algo": "NVFP4", "exclude_modules": ["model.layers.0.self_attn*"]})",
       with(0.5625, 4)},
      {R"("quant_method": "modelopt", "quant_algo": "FP8", "ignore": ["*.up_proj"])", with(1, 4)},
      {R"("quant_algo": "MIXED_PRECISION", "quantized_layers": {
          "model.layers.0.mlp.up_proj": {"quant_algo": "NVFP4", "group_size": 16},
          "model.layers.1.self_attn.q_proj": {"quant_algo": "FP8"}})",
       with(2) - kMatrix * (2 * (2 - 0.5625) + 1)},
      {R"("quant_method": "quark", "exclude": ["lm_head", "*mlp*"],
          "global_quant_config": {"weight": {"dtype": "fp4", "group_size": 32}},
          "layer_quant_config": {"*k_proj": {"weight": {"dtype": "fp8_e4m3"}}})",
       with(0.53125, 12) + 2 * kMatrix * (1 - 0.53125)},
      {R"("quant_method": "compressed-tensors",
          "ignore": ["lm_head", "re:.*layers.1.mlp", "model.layers.0.self_attn"], "config_groups": {
          "a": {"targets": ["Linear"], "weights": {"num_bits": 4, "type": "float", "group_size": 16}},
          "b": {"targets": ["re:.*q_proj$"], "weights": {"num_bits": 8, "type": "float"}}})",
       with(0.5625, 6) + 2 * kMatrix * (1 - 0.5625)}};
  for (const auto& [settings, bytes] : cases) {
    const NonCacheMemory memory =
        shape_of(small_config(quantized("{" + settings + "}"))).non_cache.value();
    EXPECT_EQ(memory.weight_bytes, bytes) << settings;
    EXPECT_FALSE(memory.is_read || memory.dense) << settings;
  }
  for (const char* unknown : {R"({"quant_algo": "NEW3"})", R"({"quant_method": "awq"})", "7"})
    EXPECT_EQ(shape_of(small_config(quantized(unknown))).non_cache.value().weight_bytes,
              std::nullopt);
  EXPECT_EQ(shape_of(small_config()).non_cache.value().dense.value().layer_parameters,
            20 * kMatrix);
}

TEST(WeightBytes, ExpertsCanBeQuantizedAloneOrLeftOutByLayer) {
  const auto bytes = [](const std::string& settings) {
    const std::string experts =
        R"("num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 128, )";
    return shape_of(small_config(experts + quantized(settings), "qwen3_moe"))
        .non_cache.value()
        .weight_bytes.value();
  };
  constexpr int64_t kExpertsOfALayer = int64_t{8} * 3 * 128 * 256;
  EXPECT_EQ(bytes("null") - bytes(R"({"quant_method": "mxfp4"})"),
            2 * kExpertsOfALayer * (2 - 0.53125));
  EXPECT_EQ(bytes(R"({"quant_algo": "FP8", "ignore": ["model.layers.1.mlp.experts"]})") -
                bytes(R"({"quant_algo": "FP8", "ignore": ["*.mlp.gate"]})"),
            kExpertsOfALayer);
}

TEST_F(CheckpointFolder, TheSizeIsThatOfTheTensorsThatAServerLoads) {
  scratch.write("config.json", small_config(R"("tie_word_embeddings": true,
      "num_nextn_predict_layers": 1, "quantization_config": {"quant_method": "new"})"));
  put("model.embed_tokens.weight", std::vector<float>(100));
  put("lm_head.weight", std::vector<float>(100));
  put("model.layers.0.mlp.up_proj.weight_scale", std::vector<float>(3));
  put("model.layers.2.mlp.up_proj.weight", std::vector<float>(10));
  const NonCacheMemory memory = shape().non_cache.value();
  EXPECT_EQ(memory.weight_bytes, 2 * 100 + 4 * 3);
  EXPECT_EQ(memory.draft_weight_bytes, 2 * 10);
  EXPECT_TRUE(memory.is_read);
}

TEST_F(CheckpointFolder, AnIndexGivesTheSizeUnlessItIsThatOfTheUnquantizedModel) {
  const int64_t plain = shape().non_cache.value().weight_bytes.value();
  const auto with_index = [&](int64_t total) {
    scratch.write(kShardIndexFile, fmt::format(R"({{"metadata": {{"total_size": {}}},
        "weight_map": {{"w": "absent.safetensors"}}}})",
                                               total));
    return shape().non_cache.value();
  };
  EXPECT_EQ(with_index(plain + 999).weight_bytes, plain + 999);
  scratch.write("config.json", small_config(quantized(R"({"quant_method": "fp8"})")));
  EXPECT_EQ(with_index(plain * 2 / 3).weight_bytes, plain * 2 / 3);
  EXPECT_FALSE(with_index(plain).is_read);
}

}  // namespace
}  // namespace kvlens::test::checkpoints
