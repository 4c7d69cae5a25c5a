// Caches that grow step by step, as a server's do.

#include <random>

#include "core/runtime/codec/codec_table.h"
#include "core/runtime/codec/stages/workspace.h"
#include "tests/backend/backend_fixture.h"
#include "tests/support/attend_case.h"

namespace kvlens::test {
namespace {

using Append = BackendTest;
INSTANTIATE_TEST_SUITE_P(, Append, BackendTest::devices_and_emulated(), BackendTest::name);

LayerShape small_layer() { return model_shape(1, 64, 4, 2).layers.front(); }

TEST_P(Append, WritesTheBytesThatEncodingAWholePoolDoesAndNoOthers) {
  for (const char* name : {"none", "fp8_channel", "turboquant_3bit_nc", "q4_0", "nvfp4", "kvquant3",
                           "turboquant_prod3", "lens4", "lens3_graded"}) {
    AttendCase tested(*backend, name, small_layer(), {300, 2, 40},
                      {.new_tokens = {3, 2, 0}, .padding = 2});
    BySide<Tensor> expected;
    for (const Side side : kSides) {
      const Tensor& pool = tested.cache->pool(side);
      const Tensor whole = backend->to_host(pool);
      expected[side] = host_tensor(pool.dtype, pool.extent);
      std::fill_n(expected[side].vector(0, 0), pool.bytes(), 0xFF);
      for (const auto& [sequence, token] :
           {std::pair(0, 297), {0, 298}, {0, 299}, {1, 0}, {1, 1}}) {
        const int slot = tested.cache->slot(sequence, token);
        for (const int head : {0, 1})
          std::copy_n(whole.vector(head, slot), pool.extent.dim * size_of(pool.dtype),
                      expected[side].vector(head, slot));
      }
    }
    tested.wipe();
    const BySide<Tensor> tokens = tested.schedule({300, 2, 40}, {3, 2, 0});
    tested.cache->append({tokens.key, tokens.value});
    for (const Side side : kSides)
      EXPECT_EQ(differing_bytes(backend->to_host(tested.cache->pool(side)), expected[side]), 0)
          << name << "'s " << name_of(side) << "s";
  }
}

TEST_P(Append, AttentionStaysRightAsSequencesGrowAndTheirExactPagesAreReused) {
  constexpr int kMostNew = 9;
  std::mt19937 generator(3);
  for (const auto& [name, dtype] :
       {std::pair("lens3_graded", DType::bfloat16), std::pair("fp8", DType::float16)}) {
    const std::vector<int64_t> room{90, 30};
    AttendCase tested(*backend, name, small_layer(), room,
                      {{.keep = {3, 7}, .dtype = dtype}, {kMostNew, kMostNew}});
    tested.wipe();
    for (std::vector<int64_t> lengths(2); lengths != room;) {
      std::vector<int> new_tokens;
      for (size_t i = 0; i < room.size(); ++i) {
        new_tokens.push_back(std::min<int>(generator() % (kMostNew + 1), room[i] - lengths[i]));
        lengths[i] += new_tokens.back();
      }
      const BySide<Tensor> tokens = tested.schedule(lengths, new_tokens);
      tested.cache->append({tokens.key, tokens.value});
      ASSERT_LT(tested.run_and_compare(), 5e-3) << name << " at " << lengths[0];
    }
  }
}

TEST_P(Append, GatheringGivesTheDecodedVectorsOrTheirExactCopies) {
  for (const char* name : {"none", "fp8_channel", "turboquant_3bit_nc", "lens4", "lens3_graded"}) {
    for (const Keep keep : {Keep(), Keep{0, 8}}) {
      AttendCase tested(*backend, name, small_layer(), {300, 20}, {{.keep = keep}, {19, 2}, 3});
      const BySide<Tensor> tokens = tested.schedule({300, 20}, {18, 2});
      tested.cache->append({tokens.key, tokens.value});
      const auto stale = [&] {
        return backend->to_device(random_normal(DType::bfloat16, tokens.key.extent, 9));
      };
      const BySide<Tensor> gathered{stale(), stale()};
      backend->gather(tested.cache->step_for({gathered.key, gathered.value}));
      for (const Side side : kSides) {
        Tensor pool = backend->allocate(DType::bfloat16, tested.cache->plain_extent(side));
        tested.cache->restore(side, pool);
        pool = keep == Keep() ? backend->to_host(pool) : tested.plain[side];
        const Tensor expected = backend->to_host(stale());
        for (int row = 0; row < 20; ++row) {
          const int slot = row < 18 ? tested.cache->slot(0, 282 + row) : tested.cache->slot(1, row);
          for (const int head : {0, 1})
            std::copy_n(pool.vector(head, slot), 128, expected.vector(head, row));
        }
        // The CPU's fused decoder may round a tie otherwise.
        EXPECT_LE(differing_bytes(backend->to_host(gathered[side]), expected), 8) << name;
      }
    }
  }
}

TEST_P(Append, PagesThatLieApartGiveTheSameAttention) {
  for (const char* name : {"none", "fp8", "turboquant_3bit_nc", "lens4", "lens3_graded"}) {
    AttendCase tested(*backend, name, small_layer(), {200, 70},
                      {{.page_tokens = 48, .keep = {3, 200}}, {200, 70}});
    tested.wipe();
    const BySide<Tensor> tokens = tested.schedule({200, 70}, {200, 70});
    AppendStep append = tested.cache->step_for({tokens.key, tokens.value});
    AttendStep attend = tested.attention->step();
    if (attend.cache.keeps_tokens()) attend.cache.keep.last = 7;
    const Tensor scratch =
        backend->allocate(DType::uint8, {1, 1, *backend->attend_scratch_bytes(attend)});
    const auto run = [&] {
      append.cache = attend.cache;
      backend->append(append);
      backend->attend(attend, scratch);
      return tested.copy_of_outputs();
    };
    const Tensor dense = run();

    // A block is a gap, a page of keys and a page of values. Nothing follows the last page, so a
    // sanitizer sees a read past it.
    constexpr int64_t kGap = 16;
    std::vector<Tensor> memory;
    for (Pools* pools : {&attend.cache.packed, &attend.cache.exact}) {
      const int64_t pages = pools->rows.key.extent.tokens / 48;
      if (pages == 0) continue;
      const int64_t key_page = static_cast<int64_t>(pools->rows.key.bytes()) / pages;
      const int64_t block =
          kGap + key_page + static_cast<int64_t>(pools->rows.value.bytes()) / pages;
      memory.push_back(backend->to_device(random_normal(DType::float16, {1, pages, block / 2}, 1)));
      pools->page_stride = static_cast<uint32_t>(block);
      for (const Side side : kSides) {
        pools->rows[side].data =
            memory.back().vector(0, 0) + kGap + (side == Side::key ? 0 : key_page);
        pools->rows[side].head_stride = 48 * pools->rows[side].extent.dim;
      }
    }
    EXPECT_EQ(differing_bytes(run(), dense), 0) << name;
  }
}

TEST_P(Append, RefusesACodecThatScalesOverGroupsOfTokens) {
  AttendCase tested(*backend, "kivi2", small_layer(), {40});
  const BySide<Tensor> tokens = tested.schedule({40}, {1});
  EXPECT_THROW(tested.cache->append({tokens.key, tokens.value}), std::invalid_argument);
}

TEST_P(Append, RefusesAPoolThatIsNotAligned) {
  AttendCase tested(*backend, "lens3_graded", small_layer(), {40});
  const BySide<Tensor> tokens = tested.schedule({40}, {1});
  AppendStep step{{tokens.key, tokens.value}, tested.cache->view()};
  step.cache.packed.rows.value.data = step.cache.packed.rows.value.vector(0, 0) + 1;
  EXPECT_THAT([&] { backend->append(step); },
              testing::ThrowsMessage<std::invalid_argument>(mentions("multiple of 16 bytes")));
}

TEST(AppendWorkspace, HoldsEveryCodecAtTheLargestHeadSize) {
  for (const auto& [name, named] : codec_table()) {
    if (!named.is_lossy() || named.token_group > 0) continue;
    Codec codec = named;
    codec.outliers = kMaxHeadDim;
    EXPECT_LE(stages::Workspace::size(staged_layout(codec, {kMaxHeadDim})),
              stages::Workspace::kMaxUngroupedSize)
        << name;
  }
}

}  // namespace
}  // namespace kvlens::test
