// What the fuzzers start from, and all that they have found, and a few seeded changes of each.

#include <fstream>
#include <random>

#include "tests/fuzz/targets.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

std::vector<std::string> fuzzed_names() {
  std::vector<std::string> names;
  for (const auto& [name, target] : fuzz_targets()) names.push_back(name);
  return names;
}

class FuzzInputs : public testing::TestWithParam<std::string> {};

TEST_P(FuzzInputs, AreReadOrClearlyRefused) {
  constexpr int kChanges = 40;
  std::mt19937 random(1);
  int accepted = 0;
  for (const auto& file :
       std::filesystem::directory_iterator(KVLENS_SOURCE_DIR "/tests/fuzz/inputs/" + GetParam())) {
    SCOPED_TRACE(file.path());
    std::ifstream stream(file.path(), std::ios::binary);
    const std::string kept(std::istreambuf_iterator<char>(stream), {});
    for (int change = 0; change <= kChanges; ++change) {
      std::string bytes = kept;
      if (change > 0) bytes[random() % bytes.size()] = kept[random() % kept.size()];
      const std::string outcome = input_error([&] { fuzz_targets().at(GetParam())(bytes); });
      accepted += change == 0 && outcome == "no error" ? 1 : 0;
    }
  }
  EXPECT_GT(accepted, 0) << "the fuzzer has no valid input to start from";
}

INSTANTIATE_TEST_SUITE_P(Parsers, FuzzInputs, testing::ValuesIn(fuzzed_names()),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace kvlens::test
