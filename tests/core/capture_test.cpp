#include <cmath>

#include "core/base/json.h"
#include "core/base/safetensors.h"
#include "core/model/capture/capture_file.h"
#include "core/runtime/backend/cpu/cpu_backend.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

class CaptureFile : public testing::Test {
 protected:
  CaptureFile() {
    put("layers.0.key", {2, 10, 16});
    put("layers.0.value", {2, 10, 8});
    put("layers.0.query", {4, 3, 16});
  }

  Tensor put(const std::string& name, Extent extent, DType dtype = DType::float16) {
    Tensor tensor = random_normal(dtype, extent, 1);
    content.tensors[name] = stored_tensor(tensor);
    return tensor;
  }
  Capture read() {
    write_safetensors(any_output(file), content);
    return read_capture(file);
  }
  std::string refusal() {
    return input_error([&] { read(); });
  }

  Scratch scratch;
  std::filesystem::path file = scratch.path("mine.safetensors");
  Safetensors content;
};

TEST_F(CaptureFile, NeedsNoMetadata) {
  put("layers.5.key", {1, 4, 32}, DType::float32);
  put("layers.5.value", {1, 4, 32}, DType::bfloat16);
  const Capture capture = read();
  EXPECT_EQ(capture.shape.layer_count, 6);
  EXPECT_EQ(capture.shape.layers[CacheSlot{0}],
            (LayerShape{LayerIndex{0}, "model.layers.0.self_attn", 4, 2, {16, 8}, {0.25F}}));
  EXPECT_THAT(capture.layers[CacheSlot{0}].query_positions, testing::ElementsAre(7, 8, 9));
  // A shorter layer is a sliding one that holds the last tokens.
  EXPECT_EQ(capture.shape.layers[CacheSlot{1}].attention.window, 4);
  EXPECT_EQ(capture.layers[CacheSlot{1}].first_token, 6);
  EXPECT_EQ(capture.layers[CacheSlot{1}].quantized_tokens({7, 1}), (TokenRange{1, 3}));
}

TEST_F(CaptureFile, KeepsEverythingThroughASave) {
  Capture saved = synthetic_capture(2, 12);
  saved.shape.layer_count = 5;
  saved.shape.layers[CacheSlot{1}].attention = {0.3F, 7, 50};
  saved.shape.layers[CacheSlot{1}].has_sinks = true;
  saved.layers[CacheSlot{1}].sinks = {1, 2, 3, 4};
  saved.layers[CacheSlot{1}].rope.key = {{1, 0.1F, 0}, true};
  saved.token_ids.assign(12, 3);
  saved.shape.weights_id = "0123456789abcdef";
  saved.config = R"({"model_type":"llama"})";
  write_capture(any_output(file), saved, *make_cpu_backend());

  const Capture opened = read_capture(file);
  EXPECT_EQ(opened.shape.layers, saved.shape.layers);
  EXPECT_EQ(opened.shape.weights_id, saved.shape.weights_id);
  EXPECT_EQ(std::tie(opened.shape.name, opened.shape.layer_count, opened.token_ids, opened.config),
            std::tie(saved.shape.name, saved.shape.layer_count, saved.token_ids, saved.config));
  const CapturedLayer& layer = opened.layers[CacheSlot{1}];
  EXPECT_EQ(std::tie(layer.sinks, layer.rope.key, layer.query_positions),
            std::tie(saved.layers[CacheSlot{1}].sinks, saved.layers[CacheSlot{1}].rope.key,
                     saved.layers[CacheSlot{1}].query_positions));
  EXPECT_EQ(
      squared_error(saved.layers[CacheSlot{1}].cache.value, layer.cache.value, 1, {0, 12}).error,
      0);
}

TEST_F(CaptureFile, KeepsEveryKindOfLayerThroughASave) {
  const Capture saved = mixed_capture(12);
  write_capture(any_output(file), saved, *make_cpu_backend());
  const Capture opened = read_capture(file);
  const auto kinds = [](const ModelShape& shape) {
    return std::tie(shape.layers, shape.layer_count, shape.uncached_layers, shape.is_hybrid,
                    shape.recurrent_layers, shape.recurrence, shape.gguf);
  };
  EXPECT_EQ(kinds(opened.shape), kinds(saved.shape));
  for (const CacheSlot slot : saved.layers.indices()) {
    EXPECT_EQ(opened.layers[slot].query_positions, saved.layers[slot].query_positions);
    EXPECT_EQ(differing_bytes(opened.layers[slot].queries, saved.layers[slot].queries), 0);
  }
  // In the file, each reader has its own tensor, and no position repeats.
  const Tensors tensors = read_safetensors(file).tensors;
  EXPECT_THAT(tensors.at("layers.7.query").shape, testing::ElementsAre(4, 8, 64));
  EXPECT_THAT(tensors.at("query_positions").shape, testing::ElementsAre(8));
}

TEST_F(CaptureFile, HasANewerVersionOnlyIfAnOlderReaderWouldGetItWrong) {
  const auto version_with = [&](const std::function<void(ModelShape&)>& change) {
    Capture capture = synthetic_capture(1, 12);
    change(capture.shape);
    write_capture(any_output(file), capture, *make_cpu_backend());
    return Json::parse(read_safetensors(file).metadata.at("kvlens"), "")["version"].integer(0, 9);
  };
  EXPECT_EQ(version_with([](ModelShape& shape) { shape.gguf = "Q8_0"; }), 1);
  EXPECT_EQ(version_with([](ModelShape& shape) { shape.recurrent_layers = {LayerIndex{1}}; }), 1);
  EXPECT_EQ(version_with([](ModelShape& shape) { shape.is_assumed = true; }), 2);
  EXPECT_EQ(version_with([](ModelShape& shape) { shape.layers.front().sparse.emplace(); }), 2);
  EXPECT_EQ(version_with([](ModelShape& shape) {
              shape.layers.front().attention = {1, 4, 0, true};
            }),
            2);
  EXPECT_EQ(version_with([](ModelShape& shape) {
              shape.layers.front().readers = {{LayerIndex{1}, "m"}};
            }),
            2);
}

TEST_F(CaptureFile, TakesAnOlderHybridsLayersFromItsConfig) {
  content.metadata["kvlens"] = R"({"hybrid": true, "layer_count": 3, "uncached_layers": 2,
      "config": {"model_type": "qwen3_next", "num_hidden_layers": 3, "hidden_size": 64,
                 "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16,
                 "layer_types": ["full_attention", "linear_attention", "linear_attention"]}})";
  EXPECT_THAT(to_ints(read().shape.recurrent_layers), testing::ElementsAre(1, 2));
}

TEST_F(CaptureFile, RefusesLayersThatDoNotFitTogether) {
  const auto refusal_of = [&](const std::string& layer, const std::string& others = "") {
    content.metadata["kvlens"] = "{" + others + R"("layers": [{"index": 0, )" + layer + "}]}";
    return refusal();
  };
  const std::string shared = R"("readers": [{"index": 2}])";
  EXPECT_THAT(refusal_of(shared), mentions("layers.2.query is missing"));
  put("layers.2.query", {4, 2, 16});
  EXPECT_THAT(refusal_of(shared), mentions("layers.2.query: expected F16 of shape [4, 3, 16]"));
  put("layers.2.query", {4, 3, 16});
  EXPECT_EQ(refusal_of(shared), "no error");
  EXPECT_EQ(read().shape.missing_layers(), 1);
  EXPECT_THAT(refusal_of(R"("cap": 1)"), mentions("layers.2.key is missing"));
  EXPECT_THAT(refusal_of(R"("readers": [{"index": 2}, {"index": 1}])"), mentions("ascending"));
  EXPECT_THAT(refusal_of(R"("readers": [{"index": 0}])"), mentions("must be later layers"));
  EXPECT_THAT(refusal_of(shared, R"("uncached_layers": 0, )"), mentions("uncached_layers is 0"));
  EXPECT_THAT(refusal_of(shared, R"("recurrent_layers": [4, 3], )"), mentions("ascending"));
  EXPECT_THAT(refusal_of(R"("chunked": true)"), mentions("layers[0].window"));
  put("layers.1.key", {2, 13, 16});
  put("layers.1.value", {2, 13, 8});
  EXPECT_EQ(refusal_of(shared + R"(, "chunked": true, "window": 3)"), "no error");
  EXPECT_THAT(refusal_of(R"("chunked": true, "window": 4)"), mentions("the first of a chunk"));
}

TEST_F(CaptureFile, NamesThePlaceOfANumberThatIsNotFinite) {
  for (const DType dtype : {DType::float32, DType::float16, DType::bfloat16}) {
    const Tensor values = put("layers.0.value", {2, 10, 8}, dtype);
    values.set(1, 9, 7, INFINITY);
    EXPECT_THAT(
        refusal(),
        mentions("mine.safetensors: layers.0.value: infinity at head 1, token 9, channel 7"));
    values.set(0, 4, 2, NAN);
    EXPECT_THAT(refusal(), mentions("NaN at head 0, token 4, channel 2"));
  }
}

TEST_F(CaptureFile, NamesATensorThatDoesNotFit) {
  put("layers.0.query", {3, 3, 16});
  EXPECT_THAT(refusal(), mentions("layers.0.query", "a multiple of the key's heads"));
  put("layers.0.value", {2, 9, 8});
  EXPECT_THAT(refusal(),
              mentions("layers.0.value: its shape is [2, 9, 8] and the key's is [2, 10, 16]"));
  content.tensors["layers.0.key"].shape = {1, 2, 10, 16};
  EXPECT_THAT(refusal(), mentions("layers.0.key", "no batch axis"));
  content.tensors["layers.0.key"].shape = {2, 10, 17};
  EXPECT_THAT(refusal(), mentions("layers.0.key", "640 bytes is the wrong size"));
  content.tensors.erase("layers.0.key");
  EXPECT_THAT(refusal(), mentions("layers.0.key is missing"));
  put("layers.0.keys", {2, 10, 16});
  EXPECT_THAT(refusal(), mentions("layers.0.keys: expected layers.N.key"));
}

TEST_F(CaptureFile, RefusesAQueryOutsideTheCache) {
  const std::array<int64_t, 3> positions{0, 5, 10};
  content.tensors["query_positions"] = stored_tensor(
      DType::int64, {3}, {{reinterpret_cast<const char*>(positions.data()), sizeof positions}, {}});
  EXPECT_THAT(refusal(), mentions("query_positions: position 10 is outside tokens 0 to 9"));
}

TEST_F(CaptureFile, RefusesMetadataThatItDoesNotUnderstand) {
  content.metadata["kvlens"] = R"({"version": 3})";
  EXPECT_THAT(refusal(), mentions("format version 3", "update KV Lens"));
  content.metadata["kvlens"] = R"({"layers": [{"index": 0, "windw": 4}]})";
  EXPECT_THAT(refusal(), mentions("layers[0].windw: unknown key"));
}

TEST_F(CaptureFile, EveryTruncationIsRefused) {
  read();
  const std::string whole(map_file(file).bytes);
  for (size_t length = 0; length < whole.size(); length += 7) {
    ASSERT_THAT(input_error([&] {
                  read_capture({std::string_view(whole).substr(0, length), {}}, "cut");
                }),
                mentions("cut: ", length > 8 ? "truncated" : "not a safetensors file"));
  }
}

TEST_F(CaptureFile, ReadsTensorsAtOddAddresses) {
  const Tensor keys = put("layers.0.key", {2, 10, 16}, DType::float32);
  read();
  const std::string shifted = "x" + std::string(map_file(file).bytes);
  const Tensor opened =
      read_capture({std::string_view(shifted).substr(1), {}}, "odd").layers[CacheSlot{0}].cache.key;
  EXPECT_EQ(reinterpret_cast<uintptr_t>(opened.data) % sizeof(float), 0);
  EXPECT_EQ(opened.at(1, 9, 15), keys.at(1, 9, 15));
}

}  // namespace
}  // namespace kvlens::test
