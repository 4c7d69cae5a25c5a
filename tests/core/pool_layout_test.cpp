// How the plugin holds a plan: its layers' sizes, and its pool of blocks.

#include "core/plan/serving/pool_layout.h"

#include <random>

#include "core/plan/preset/footprint.h"
#include "tests/support/fixtures.h"

namespace kvlens::test::pool {
namespace {

using Holds = PageGroup::Holds;

Plan plan_for(const std::string& yaml, int layers = 1) {
  return resolve(preset(yaml), model_shape(layers));
}

/// Any widths by layer and head, with windows, ignored and recurrent layers, and kept tokens.
Plan random_plan(std::mt19937& random) {
  const auto below = [&](int count) { return static_cast<int>(random() % count); };
  const auto any_codec = [&] { return codec(fmt::format("unbiased{}", 1 + below(7))); };
  Plan plan = plan_for("base: none", 1 + below(24));
  if (below(3) > 0) plan.keep = {below(40), below(300)};
  const bool slides = below(2) == 0;
  for (LayerPlan& layer : plan.layers) {
    layer.codecs = {any_codec(), any_codec()};
    layer.ignored = below(6) == 0;
    if (below(5) == 0) layer.heads.key[below(8)] = {any_codec()};
    if (slides && below(3) > 0) layer.shape.attention.window = below(2) == 0 ? 128 : 1000;
  }
  for (int count = below(3) == 0 ? below(30) : 0; count > 0; --count)
    plan.recurrent_layers.push_back(LayerIndex{100 + count});
  return plan;
}

void for_random_layouts(
    const std::function<void(const Plan&, PoolOptions, const PoolLayout&)>& check) {
  std::mt19937 random(23);
  for (int round = 0; round < 300; ++round) {
    SCOPED_TRACE(round);
    const Plan plan = random_plan(random);
    const PoolOptions options{1 << random() % 5, 1 + static_cast<int64_t>(random() % 3'000'000),
                              round % 3 == 0 ? 16 * (1 + static_cast<int64_t>(random() % 20)) : 0};
    check(plan, options, PoolLayout(plan, options));
  }
}

TEST(PoolLayout, GivesEachLayerItsPagesOnceAndWithinABlock) {
  for_random_layouts([](const Plan& plan, PoolOptions options, const PoolLayout& layout) {
    std::map<std::pair<Holds, LayerIndex>, int64_t> wanted;
    for (const LayerPlan& layer : plan.layers) {
      const TokenSize size = token_size(as_served(layer, plan.keep), plan.keep, options.ranks);
      wanted[{Holds::packed, layer.shape.index}] = size.packed;
      if (size.exact > 0) wanted[{Holds::exact, layer.shape.index}] = size.exact;
    }
    for (const LayerIndex layer : plan.recurrent_layers)
      wanted[{Holds::state, layer}] = options.state_bytes;
    for (const PageGroup& group : layout.groups) {
      EXPECT_EQ(group.page_tokens % 16, 0);
      EXPECT_EQ(layout.block_tokens % group.page_tokens, 0);
      int64_t bytes = 0;
      for (const LayerIndex layer : group.layers) {
        const auto own = wanted.extract({group.holds, layer});
        ASSERT_FALSE(own.empty());
        bytes += own.mapped() * (group.holds == Holds::state ? 1 : group.page_tokens);
        if (group.holds == Holds::packed) {
          EXPECT_EQ(group.window, plan.layers[CacheSlot{to_int(layer)}].shape.attention.window);
        }
      }
      EXPECT_GT(bytes, 0);
      EXPECT_EQ(bytes, group.bytes);
      EXPECT_LE(bytes, layout.block_bytes);
    }
    EXPECT_TRUE(wanted.empty());
    EXPECT_TRUE(options.block_tokens == 0 || options.block_tokens == layout.block_tokens);
    EXPECT_EQ(layout.state_groups() > 0, !plan.recurrent_layers.empty());
  });
}

TEST(PoolLayout, CountsAtLeastThePagesThatAStepReads) {
  for_random_layouts([](const Plan& plan, PoolOptions, const PoolLayout& layout) {
    for (const int64_t in_flight : {1, 100}) {
      int64_t before = 0;
      for (int64_t tokens = in_flight; tokens < 3000; tokens += 37) {
        int64_t read = 0;
        for (const PageGroup& group : layout.groups) {
          if (group.holds == Holds::state) continue;
          const bool is_exact = group.holds == Holds::exact;
          const int64_t window = is_exact           ? plan.keep.last
                                 : group.window > 0 ? group.window
                                                    : tokens;
          const int64_t oldest = tokens - in_flight - window + 1;
          for (int64_t start = 0; start < tokens; start += group.page_tokens)
            read +=
                start + group.page_tokens > oldest || (is_exact && start < plan.keep.first) ? 1 : 0;
        }
        ASSERT_GE(layout.blocks(tokens, in_flight), std::max(read, before));
        before = layout.blocks(tokens, in_flight);
      }
    }
  });
}

TEST(PoolLayout, LosesNothingToMixedWidthsOnADenseModel) {
  const Plan plan = plan_for(
      "key: graded3\nvalue: unbiased2\nignore: [0]\n"
      "overrides: [{layers: [3-9], key: graded6}, {layers: [4], heads: [1], value: unbiased5}]",
      32);
  const PoolLayout layout(plan, {.block_tokens = 64});
  EXPECT_EQ(layout.groups.size(), 1);
  EXPECT_EQ(layout.block_bytes * layout.blocks(8192), footprint(plan, 8192).bytes);

  const Plan keeping = plan_for("base: lens3_graded", 32);
  const PoolLayout copies(keeping, {});
  const auto taken = static_cast<double>(copies.block_bytes * copies.blocks(32768));
  EXPECT_NEAR(taken / static_cast<double>(footprint(keeping, 32768).bytes), 1.01, 0.01);
}

TEST(ServedLayer, RanksShareOutTheHeadsAndAllocateForTheFullest) {
  const LayerPlan layer =
      plan_for("base: fp8\noverrides: [{layers: [0], heads: [4, 5], key: none, value: none}]")
          .layers.front();
  for (const int ranks : {1, 2, 4, 8, 16}) {
    std::vector<int> holders(8);
    for (int rank = 0; rank < ranks; ++rank) {
      for (const HeadRun& run : head_runs(layer, rank, ranks)) {
        for (int head = run.first; head < run.first + run.count; ++head) {
          ++holders.at(head);
          EXPECT_EQ(run.row_bytes.key, head == 4 || head == 5 ? 256 : 128);
        }
      }
    }
    EXPECT_THAT(holders, testing::Each(std::max(ranks / 8, 1)));
  }
  EXPECT_EQ(head_runs(layer).size(), 3);
  EXPECT_EQ(token_size(layer, {}, 2).packed, 2 * 512 + 2 * 256);
  EXPECT_EQ(token_size(layer, {}, 2).exact, 0);
  EXPECT_EQ(token_size(layer, {4, 32}, 2).exact, 4 * 512);
}

TEST(ServedLayer, AWindowWithinTheKeptTokensNeedsNoCodec) {
  LayerPlan layer = plan_for("base: fp8").layers.front();
  layer.shape.attention.window = 32;
  EXPECT_FALSE(as_served(layer, {0, 32}).has_codec());
  EXPECT_TRUE(as_served(layer, {4, 31}).has_codec());
}

TEST(ServedLayer, SaysWhatPagesCannotHold) {
  const auto why = [](const std::string& yaml) {
    const Plan plan = plan_for(yaml);
    return why_not_paged(plan.layers.front(), plan.keep);
  };
  EXPECT_EQ(why("base: lens3_graded"), "");
  EXPECT_EQ(why("base: kivi2\nignore: [0]"), "");
  EXPECT_THAT(why("key: kivi2_key"), mentions("several tokens"));
  EXPECT_THAT(why("value: kivi2_value"), mentions("delay"));
  EXPECT_THAT(why("base: fp8_attention"), mentions("8-bit arithmetic"));
}

}  // namespace
}  // namespace kvlens::test::pool
