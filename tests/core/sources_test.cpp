#include <random>

#include "core/model/weights/model_names.h"
#include "core/model/weights/model_stores.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

TEST(HubNames, AreReadAsLlamaCppAndOllamaAndBrowsersSpellThem) {
  const auto parts = [](std::string_view text) {
    const std::optional<HubName> name = parse_hub_name(text);
    return name ? name->repository + "|" + name->tag : "none";
  };
  for (const auto& [text, expected] :
       {std::pair{"gpt2", "gpt2|"},
        {"a/b-GGUF:UD-Q4_K_XL", "a/b-GGUF|UD-Q4_K_XL"},
        {"hf.co/a/b:latest", "a/b|"},
        {"hf.co/a/b.gguf", "a/b.gguf|"},
        {"https://huggingface.co/a/b/tree/main", "a/b|"},
        {"https://huggingface.co/a/b/blob/main/Q8/m.gguf", "a/b|Q8/m.gguf"},
        {"llama3:8b", "none"},
        {"models/missing.gguf", "none"},
        {"a/b:", "none"},
        {"example.com/a/b", "none"},
        {"a/\xFF", "none"}}) {
    EXPECT_EQ(parts(text), expected) << text;
  }
}

TEST(GgufTags, ChooseAsLlamaCppDoes) {
  const std::vector<std::string> files{"Q8_0/m-Q8_0-00002-of-00002.gguf",
                                       "Q8_0/m-Q8_0-00001-of-00002.gguf",
                                       "imatrix.gguf",
                                       "m-BF16.gguf",
                                       "m-Q4_K_S.gguf",
                                       "m-UD-Q2_K_XL.gguf",
                                       "mmproj-F16.gguf",
                                       "mtp-m-Q4_K_M.gguf",
                                       "old_Q5_0.gguf"};
  for (const auto& [tag, expected] :
       {std::pair{"", "Q8_0/m-Q8_0-00001-of-00002.gguf"},
        {"q2_k_xl", "m-UD-Q2_K_XL.gguf"},
        {"Q5_0", "old_Q5_0.gguf"},
        {"m-Q8_0-00002-of-00002.gguf", "Q8_0/m-Q8_0-00001-of-00002.gguf"},
        {"Q4_K", "none"},
        {"Q4_K_M", "none"},
        {"F16", "none"}}) {
    EXPECT_EQ(choose_gguf(files, tag).value_or("none"), expected) << tag;
  }
  EXPECT_EQ(choose_gguf(std::span(files).subspan(2), ""), "m-BF16.gguf");
}

TEST(GgufTags, ChooseTheFileThatTheyWereMadeFor) {
  const std::array models{"a-1B", "a-1B-UD", "a-3B", "big/a-7B"};
  const std::array kinds{"Q4_0", "Q4_K", "Q4_K_M", "F16", "BF16"};
  std::mt19937 random(0);
  for (int round = 0; round < 100; ++round) {
    std::vector<std::string> files(6);
    for (std::string& file : files)
      file = fmt::format("{}-{}.gguf", models[random() % models.size()],
                         kinds[random() % kinds.size()]);
    for (const std::string& file : files) EXPECT_EQ(choose_gguf(files, tag_of(file, files)), file);
  }
}

TEST(OllamaFolders, IncludeTheOneThatItsServiceWasGiven) {
  const Scratch root;
  root.write("etc/systemd/system/ollama.service",
             "[Service]\nEnvironment=A=1 OLLAMA_MODELS=/first B=2\n");
  root.write("etc/systemd/system/ollama.service.d/override.conf",
             "#Environment=OLLAMA_MODELS=/old\nEnvironment=\"OLLAMA_MODELS=/my models\"\n");
  const std::vector<std::filesystem::path> folders = ollama_folders(root.path());
  EXPECT_THAT(
      std::vector(folders.end() - 3, folders.end()),
      testing::ElementsAre("/my models", "/first", root.path("usr/share/ollama/.ollama/models")));
}

}  // namespace
}  // namespace kvlens::test
