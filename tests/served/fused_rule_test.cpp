// Holds the workbench's rule for the plugin to the CUDA kernels themselves, which are emulated.

#include <set>

#include "core/deploy/engines/plugin/kernels.h"
#include "core/measure/tuning/search_space.h"
#include "core/plan/preset/preset_library.h"
#include "tests/emulator/emulated_backend.h"
#include "tests/support/attend_case.h"
#include "tests/support/codec_cases.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

/// Whether the kernels read it.
bool expect_rule_holds(const BySide<Codec>& codecs, int dim) {
  static const std::unique_ptr<Backend> backend = make_emulated_backend();
  const LayerShape shape = model_shape(1, dim, 2, 1).layers.front();
  bool is_fused = false;
  try {
    is_fused = AttendCase(*backend, {codecs.key, codecs.value}, shape, {1}).attention->is_fused();
  } catch (const InputError&) {  // not even the fallback takes it
  }
  const std::string why = plugin::why_not_fused(codecs, shape.dim);
  EXPECT_EQ(why.empty(), is_fused)
      << label_of(codecs.key) << " with " << label_of(codecs.value) << " at " << dim << ": " << why;
  return is_fused;
}

/// A paged cache takes no other, so no kernel is asked.
bool is_by_token(const BySide<Codec>& codecs) {
  return keep_of(codecs.key, {}) == Keep() && keep_of(codecs.value, {}) == Keep();
}

class FusedRule : public testing::TestWithParam<int> {};

TEST_P(FusedRule, IsTheKernelsOwnForEveryBuiltIn) {
  std::set<BySide<Codec>> pairs;
  for (const Preset& builtin : builtin_presets()) {
    if (is_by_token(builtin.codecs)) pairs.insert(builtin.codecs);
  }
  ASSERT_GT(pairs.size(), 50);
  for (const BySide<Codec>& codecs : pairs) expect_rule_holds(codecs, GetParam());
}

INSTANTIATE_TEST_SUITE_P(HeadSizes, FusedRule,
                         testing::Values(16, 36, 40, 64, 80, 96, 128, 192, 256, 288));

TEST(FusedRuleAtOneSize, IsTheKernelsOwnForMixedAndEditedCodecs) {
  std::mt19937 random(3);
  std::map<bool, int> seen;
  const auto try_pair = [&](const BySide<Codec>& codecs) {
    if (is_by_token(codecs)) ++seen[expect_rule_holds(codecs, 64)];
  };
  for (const char* name : kFusedPresets) {
    const CodecPair base(name);
    try_pair({base.key, CodecPair(kFusedPresets[random() % kFusedPresets.size()]).value});
    for (const CodecOption& option : codec_options()) {
      BySide<Codec> edited = base;
      Codec& codec = edited[kSides[random() % 2]];
      const auto span = static_cast<size_t>(std::clamp(option.most - option.least, 1.0, 32.0));
      option.set(codec, option.least + 1 + static_cast<double>(random() % span));
      codec = nearest_valid(codec);
      if (edited != base) try_pair(edited);
    }
  }
  EXPECT_GT(seen[true], 20);
  EXPECT_GT(seen[false], 20);
}

TEST(FusedRuleOnASmallGpu, HoldsForWhatASearchChooses) {
  const std::unique_ptr<Backend> backend = make_emulated_backend({.shared_bytes = 99 * 1024});
  const BySide<std::vector<Codec>> own = own_codecs();
  for (const int dim : {64, 128, 256}) {
    const LayerShape shape = model_shape(1, dim, 2, 1).layers.front();
    for (const Codec& key : own.key) {
      EXPECT_EQ(plugin::why_not_fused({key, own.value.back()}, shape.dim), "");
      EXPECT_TRUE(AttendCase(*backend, {key, own.value.back()}, shape, {1}).attention->is_fused())
          << label_of(key) << " at " << dim;
    }
  }
}

}  // namespace
}  // namespace kvlens::test
