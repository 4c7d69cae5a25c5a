// On the fuzzer's seeds, which are the headers that llama.cpp's converter wrote for tiny models.

#include "core/model/gguf/gguf_model.h"
#include "core/model/weights/checkpoint.h"
#include "core/model/weights/weight_files.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

const std::filesystem::path kGgufHeaders = KVLENS_SOURCE_DIR "/tests/fuzz/inputs/gguf";

std::string gguf_header(const std::string& name) {
  return std::string(map_file(kGgufHeaders / name).bytes);
}

/// Each float32 after the header is 0.0115.
std::string with_some_weights(std::string header) { return header.append(2 << 20, '<'); }

TEST(Gguf, EachArchitectureGivesItsFamilyEveryTensorAndNoOther) {
  const Scratch scratch;
  for (const auto& [name, type] :
       std::map<std::string, std::string>{{"deepseek-v2", "deepseek_v2"},
                                          {"deepseek-v3", "deepseek_v3"},
                                          {"gemma2", "gemma2"},
                                          {"gemma4-moe", "gemma4_text"},
                                          {"gemma4-shared", "gemma4_text"},
                                          {"glm4-moe", "glm4_moe"},
                                          {"gpt-neox", "gpt_neox"},
                                          {"gpt-oss", "gpt_oss"},
                                          {"llama3-rope", "llama"},
                                          {"llama4", "llama4_text"},
                                          {"minimax-m2", "minimax_m2"},
                                          {"ministral3", "ministral3"},
                                          {"mixtral", "mixtral"},
                                          {"nemotron-h", "nemotron_h"},
                                          {"nemotron-h-latent", "nemotron_h"},
                                          {"phi3-long", "phi3"},
                                          {"qwen3-next", "qwen3_next"},
                                          {"qwen3.5", "qwen3_5_text"}}) {
    const auto path = scratch.write(name, with_some_weights(gguf_header(name)));
    const DecoderConfig config = read_decoder_config(gguf_config(read_gguf(path)), name);
    EXPECT_EQ(config.shape.type, type);
    EXPECT_EQ(input_error([&] { open_checkpoint(path, config, ModelOutput::logits); }), "no error");
  }
}

TEST(Gguf, AFileThatEndsInsideItsHeaderSaysSo) {
  const std::string header = gguf_header("mixtral");
  constexpr size_t kMostPadding = 31;
  for (size_t size = 4; size + kMostPadding < header.size(); size += 7) {
    EXPECT_THAT(input_error([&] {
                  read_gguf({{header.data(), size}, nullptr}, "cut.gguf");
                }),
                mentions("cut.gguf: the file is truncated: it ends inside its header"))
        << size;
  }
}

TEST(Gguf, TheTokenizersListsAreReadOnlyOnDemand) {
  const GgufFile file = read_gguf(kGgufHeaders / "mixtral");
  EXPECT_FALSE(file.metadata.has("tokenizer.ggml.tokens"));
  EXPECT_THAT(file.texts("tokenizer.ggml.merges"), testing::ElementsAre("Ġ Ġ"));
  EXPECT_EQ(file.numbers("tokenizer.ggml.token_type"), std::vector(97, 1.0));
  EXPECT_THAT(input_error([&] { file.numbers("tokenizer.ggml.tokens"); }),
              mentions("tokenizer.ggml.tokens: expected a list of numbers"));
}

TEST(Gguf, AnyPartOfAReorderedTensorIsThatPartOfTheWhole) {
  std::string bytes = with_some_weights(gguf_header("mixtral"));
  for (size_t at = gguf_header("mixtral").size(); at < bytes.size(); ++at)
    bytes[at] = static_cast<char>(at % 251);
  const StoredTensor keys =
      gguf_tensors(read_gguf({bytes, nullptr}, "m")).at("model.layers.1.self_attn.k_proj.weight");
  const SharedBytes whole = keys.data();
  for (const auto& [offset, count] : {std::pair{0, 1}, {191, 2}, {500, 1000}, {3071, 1}})
    EXPECT_EQ((*keys.source)(offset, count).bytes, whole.bytes.substr(offset, count));
}

}  // namespace
}  // namespace kvlens::test
