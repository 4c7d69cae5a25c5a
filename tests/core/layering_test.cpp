#include <map>
#include <set>

#include "core/base/files.h"
#include "core/base/regex.h"
#include "core/base/text.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

namespace fs = std::filesystem;

/// Each source file of the product, by its path in the project.
std::map<fs::path, std::string> product_sources() {
  const fs::path root = KVLENS_SOURCE_DIR;
  std::map<fs::path, std::string> sources;
  for (const char* folder : {"app", "core", "gpu", "views"}) {
    for (const auto& file : fs::recursive_directory_iterator(root / folder)) {
      if (file.is_regular_file() && file.path().extension() != ".txt")
        sources[file.path().lexically_relative(root)] = read_text(file);
    }
  }
  return sources;
}

std::vector<std::string_view> own_includes(const std::string& source) {
  static const Regex include(R"(#include "\K(app|core|gpu|views)/[^"]+)");
  return include.find_all(source);
}

/// From the ground up. `gpu/` implements the runtime's backend, so it stands on that floor alone.
constexpr std::array kFloors{"core/base/",  "core/runtime/", "gpu/",          "core/plan/",
                             "core/model/", "core/deploy/",  "core/measure/", "core/workbench/",
                             "views/",      "app/"};

size_t floor_of(std::string_view file) {
  return std::ranges::find_if(kFloors, [&](const char* floor) { return file.starts_with(floor); }) -
         kFloors.begin();
}

TEST(Layering, NoIncludeRunsUpward) {
  const auto sources = product_sources();
  ASSERT_GT(sources.size(), 100);
  for (const auto& [file, source] : sources) {
    ASSERT_LT(floor_of(file.string()), kFloors.size()) << file << " is on no floor";
    for (const std::string_view included : own_includes(source))
      EXPECT_LE(floor_of(included), floor_of(file.string())) << file << " includes " << included;
  }
}

using FolderUses = std::map<std::string, std::set<std::string>>;

/// Removes folders that use no other, and folders that no other uses, until only circles are left.
FolderUses circles_in(FolderUses uses) {
  for (size_t before = 0; before != uses.size();) {
    before = uses.size();
    std::set<std::string> used;
    for (auto& [folder, others] : uses) {
      std::erase_if(others, [&](const std::string& other) { return !uses.contains(other); });
      used.insert(others.begin(), others.end());
    }
    std::erase_if(uses,
                  [&](const auto& one) { return one.second.empty() || !used.contains(one.first); });
  }
  return uses;
}

TEST(Layering, ACircleOfAnyLengthIsFound) {
  const FolderUses circle{{"a", {"b"}}, {"b", {"c"}}, {"c", {"a"}}};
  EXPECT_EQ(circles_in({{"top", {"a"}}, {"a", {"b", "base"}}, {"b", {"c"}}, {"c", {"a"}}}), circle);
}

TEST(Layering, NoFoldersIncludeEachOtherInACircle) {
  FolderUses uses;
  for (const auto& [file, source] : product_sources()) {
    for (const fs::path included : own_includes(source)) {
      if (included.parent_path() != file.parent_path())
        uses[file.parent_path()].insert(included.parent_path());
    }
  }
  EXPECT_THAT(circles_in(uses), testing::IsEmpty());
}

TEST(Layering, EachLibraryStaysInItsFolder) {
  struct Rule {
    Regex includes;
    Regex allowed_in;
  };
  const std::vector<Rule> rules{
      {Regex(R"(#include <(ATen|c10|torch)/)"), Regex("core/model/torch/")},
      {Regex(R"(#include "core/model/torch/)"), Regex("core/model/torch/")},
      {Regex(R"(#include <Q)"), Regex("views/|app/window/")},
      {Regex(R"(#include (<qcustomplot|"views/plots/canvas))"), Regex("views/plots/")},
      {Regex(R"(#include <cuda_runtime)"), Regex("gpu/|core/model/kernels/")},
      {Regex(R"(#include "gpu/)"), Regex("gpu/|core/model/kernels/|app/compute|app/python/")},
      {Regex(R"(#include "views/)"), Regex("views/|app/window/")}};
  for (const auto& [file, source] : product_sources()) {
    for (const Rule& rule : rules) {
      if (rule.allowed_in.matches_start(file.string())) continue;
      EXPECT_THAT(rule.includes.find_all(source), testing::IsEmpty()) << file;
    }
  }
}

TEST(Layering, OnlyTheOutputGateWritesFiles) {
  const Regex writes(R"(ofstream|QSaveFile|\bfwrite\b|open_file\([^;]*"[wa]|\bsave(Png|Pdf)\()");
  for (const auto& [file, source] : product_sources()) {
    if (file == "core/base/output.cpp") continue;
    EXPECT_THAT(writes.find_all(source), testing::IsEmpty()) << file;
  }
}

}  // namespace
}  // namespace kvlens::test
