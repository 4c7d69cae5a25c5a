#include "core/base/files.h"
#include "core/base/regex.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

TEST(Layering, EachFolderIncludesOnlyWhatItMayUse) {
  struct Rule {
    Regex includes;
    Regex allowed_in;
  };
  const std::vector<Rule> rules{
      {Regex(R"(#include <(ATen|c10|torch)/)"), Regex("core/model/torch/")},
      {Regex(R"(#include <Q)"), Regex("views/|app/window/")},
      {Regex(R"(#include (<qcustomplot|"views/plots/canvas))"), Regex("views/plots/")},
      {Regex(R"(#include <cuda_runtime)"), Regex("gpu/")},
      {Regex(R"(#include "gpu/)"), Regex("gpu/|app/compute")},
      {Regex(R"(#include "views/)"), Regex("views/|app/window/")},
      {Regex(R"(#include "app/)"), Regex("app/")}};
  const std::filesystem::path root = KVLENS_SOURCE_DIR;
  for (const char* folder : {"app", "core", "gpu", "views"}) {
    for (const auto& file : std::filesystem::recursive_directory_iterator(root / folder)) {
      if (!file.is_regular_file()) continue;
      const std::string source = read_text(file);
      for (const Rule& rule : rules) {
        if (rule.allowed_in.matches_start(file.path().lexically_relative(root).string())) continue;
        EXPECT_THAT(rule.includes.find_all(source), testing::IsEmpty()) << file;
      }
    }
  }
}

}  // namespace
}  // namespace kvlens::test
