// The short trellis: its search, its bytes, and its fused kernels against the general path.

#include "core/runtime/codec/stages/short_trellis.h"

#include <random>

#include "core/plan/fit/fitting.h"
#include "core/runtime/codec/codec_table.h"
#include "core/runtime/codec/stages/bit_stream.h"
#include "tests/backend/backend_fixture.h"

namespace kvlens::test {
namespace {

TEST(ShortTrellis, NoPathIsCheaperThanTheOneThatItFinds) {
  for (int round = 0; round < 20; ++round) {
    const int count = round == 0 ? 16 : 1 + round % 12;
    const Tensor errors = random_normal(DType::float32, {1, count, 4}, round);
    const auto error_in = [&](int c, int subset) { return errors.at(0, c, subset); };
    const auto cost_of = [&](uint32_t path) {
      float cost = 0;
      for (int c = 0; c < count; ++c) {
        const auto u = [=](int back) { return c >= back ? path >> (c - back) & 1 : 0; };
        cost += std::pow(error_in(c, static_cast<int>(2 * (u(0) ^ u(2)) + u(1))), 2.0F);
      }
      return cost;
    };
    float least = INFINITY;
    for (uint32_t path = 0; path < 1U << count; ++path) least = std::min(least, cost_of(path));
    EXPECT_FLOAT_EQ(cost_of(stages::cheapest_path(count, error_in)), least) << round;
  }
}

// Decodes by the description in docs/codecs.md, one bit at a time.
TEST(ShortTrellis, ItsBytesAreBitPlanesAsDocumented) {
  constexpr std::array kSlopes{1 / 64.0, 1 / 8.0, 1 / 8.0, 1 / 16.0, 1 / 16.0, 1 / 32.0, 1 / 64.0};
  constexpr std::array kGains{48.4, 2.86, 1.266, 1.4, 0.524, 0.568, 0.604};
  constexpr int kDim = 37;
  const Tensor input = random_normal(DType::float32, {1, 1, kDim}, 1);
  const auto cpu = make_cpu_backend();
  for (int bits = 1; bits <= 7; ++bits) {
    const FittedCodec fitted(
        {.scale = ScaleRule::unbiased, .code = Code::short_trellis, .bits = bits}, kDim);
    const Tensor packed = cpu->encoded(fitted, input);
    const Tensor decoded = cpu->round_trip(fitted, input);
    const uint8_t* row = packed.vector(0, 0);
    const float step = from_float16(load_bytes<uint16_t>(row + ceil_div(kDim * bits, 8), 2));
    for (int c = 0; c < kDim; ++c) {
      const auto bit = [&](int plane, int back) {
        const int at =
            c / 16 * 16 * bits + plane * std::min(16, kDim - c / 16 * 16) + c % 16 - back;
        return c % 16 >= back ? row[at / 8] >> at % 8 & 1 : 0;
      };
      int index = 2 * (bit(0, 0) ^ bit(0, 2)) + bit(0, 1);
      for (int plane = 1; plane < bits; ++plane) index += bit(plane, 0) << (plane + 1);
      const double t = (index - (1 << bits) + 0.5) * kSlopes[bits - 1];
      EXPECT_NEAR(decoded.at(0, 0, c),
                  step * kGains[bits - 1] / std::sqrt(kDim) * (t + t * std::abs(t)), 1e-5)
          << bits << " bits, channel " << c;
    }
  }
}

using ShortTrellisKernels = BackendTest;
INSTANTIATE_TEST_SUITE_P(, ShortTrellisKernels, testing::Values(kCuda, kEmulatedCuda),
                         BackendTest::name);

TEST_P(ShortTrellisKernels, MatchTheGeneralPathButForCloseTies) {
  const auto cpu = make_cpu_backend();
  std::mt19937 generator(1);
  int64_t bytes = 0;
  int64_t differing = 0;
  for (const int dim : {16, 48, 64, 64, 64, 80, 128, 128, 128, 128, 192, 256, 512}) {
    Codec tested = codec(generator() % 2 == 0 ? "graded1" : "unbiased1");
    tested.bits = 1 + static_cast<int>(generator() % 7);
    tested.half_bit = generator() % 2 == 0;
    if (generator() % 4 == 0) tested.scale = ScaleRule::best_fit;
    tested = nearest_valid(tested);
    const Tensor input = random_normal(static_cast<DType>(generator() % 3), {2, 37, dim}, dim);
    transform(input, [](float value, int64_t head, int64_t token, int64_t channel) {
      if (token == 5 || token == 6) return token == 5 ? 0 : value / 100;  // not to be centred
      return 3 + value * std::exp2(static_cast<float>(head - channel % 8));
    });
    Rope rope = plain_rope(dim / static_cast<int>(1 + generator() % 2));
    rope.adjacent_pairs = generator() % 2 == 0;
    if (generator() % 3 == 0) rope = {};
    SCOPED_TRACE(fmt::format("{} at size {}", label_of(tested), dim));
    const FittedCodec fitted = fitted_on(tested, input, Side::key, rope, 100'080);
    ASSERT_TRUE(backend->has_fused_kernels(fitted));

    const Tensor ours = encode(fitted, input);
    bytes += static_cast<int64_t>(ours.bytes());
    differing += differing_bytes(ours, cpu->encoded(fitted, input));
    const Tensor expected = host_tensor(DType::float32, input.extent);
    cpu->decode(fitted, ours, expected);
    EXPECT_LT(squared_error(expected, round_trip(fitted, input), 1, {0, 37}).nmse(), 1e-10);

    const HeadSums swept = sweep(fitted, input, {3, 2})[1];
    const HeadSums general = cpu->sweep(fitted, std::array<TensorView, 1>{input}, {3, 35})[1];
    EXPECT_NEAR(swept.error / general.error, 1, 5e-3);
    EXPECT_NEAR(swept.energy / general.energy, 1, 1e-5);

    // As head overrides and streamed captures take it.
    const Tensor part = host_tensor(DType::float32, {1, 20, dim});
    transform(part, [&](float, int64_t, int64_t token, int64_t channel) {
      return input.at(1, 17 + token, channel);
    });
    const Tensor of_part = encode(fitted.from(1, 17), part);
    EXPECT_TRUE(std::equal(of_part.vector(0, 0), of_part.vector(1, 0), ours.vector(1, 17)));
  }
  EXPECT_LT(differing * 500, bytes);
}

}  // namespace
}  // namespace kvlens::test
