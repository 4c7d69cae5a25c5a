#include <array>
#include <cmath>

#include "tests/backend/backend_fixture.h"

namespace kvlens::test {
namespace {

using Codecs = BackendTest;
INSTANTIATE_TEST_SUITE_P(, Codecs, BackendTest::all(), BackendTest::name);

std::vector<int> bytes_of(const Tensor& packed) {
  return {packed.vector(0, 0), packed.vector(0, 0) + packed.bytes()};
}

TEST_P(Codecs, DistortionOnRandomUnitVectorsIsTheKnownOne) {
  constexpr std::array kPlain{0.3634, 0.1175, 0.03455, 0.00950};
  constexpr std::array kCorrected{0.4010, 0.1189, 0.0338, 0.00918};
  const Tensor vectors = random_normal(DType::float32, {1, 4096, 128}, 1);
  for (int64_t token = 0; token < vectors.extent.tokens; ++token) {
    const std::span vector(reinterpret_cast<float*>(vectors.vector(0, token)), 128);
    float squares = 0;
    for (const float value : vector) squares += value * value;
    for (float& value : vector) value /= std::sqrt(squares);
  }
  for (int bits = 1; bits <= 4; ++bits) {
    const auto distortion = [&](const char* ending) {
      return sweep({codec(fmt::format("lloyd{}{}", bits, ending)), 128}, vectors)[0].nmse();
    };
    EXPECT_NEAR(distortion("") / kPlain[bits - 1], 1, 0.03) << bits;
    EXPECT_NEAR(distortion("_nc") / kCorrected[bits - 1], 1, 0.01) << bits;
  }
}

TEST_P(Codecs, SweepReportsTheErrorOfTheEncodedBytes) {
  constexpr std::array kTypes{DType::float32, DType::bfloat16, DType::float16};
  constexpr Keep kKeep{2, 3};
  uint64_t seed = 0;
  for (const Codec& tested : fused_codecs()) {
    for (const int dim : kHeadSizes) {
      SCOPED_TRACE(fmt::format("{} at size {}", label_of(tested), dim));
      const FittedCodec fitted(tested, dim);
      ASSERT_TRUE(backend->has_fused_kernels(fitted));
      const Tensor input = random_normal(kTypes[++seed % kTypes.size()], {2, 37, dim}, dim);
      const Tensor decoded = round_trip(fitted, input);
      const std::vector<HeadSums> swept = sweep(fitted, input, kKeep);
      for (int head = 0; head < 2; ++head) {
        const SquaredError expected = squared_error(input, decoded, head, kKeep.quantized(37));
        ASSERT_NEAR(swept[head].energy / expected.energy, 1, 1e-5);
        ASSERT_NEAR(swept[head].error / expected.error, 1, 1e-4);
        ASSERT_LT(expected.nmse(), 12 * std::pow(4.0, -std::min(tested.bits, 6)));
      }
    }
  }
}

TEST_P(Codecs, MoreBitsGiveLessError) {
  const Tensor input = random_normal(DType::bfloat16, {1, 200, 64}, 2);
  for (const char* family : {"lloyd{}", "lloyd{}_nc", "int{}_minmax", "int{}_absmax"}) {
    double previous = 2;
    for (int bits = 2; bits <= 8; ++bits) {
      const double nmse =
          sweep({codec(fmt::format(fmt::runtime(family), bits)), 64}, input)[0].nmse();
      EXPECT_LT(nmse, previous / 2) << family << " at " << bits;
      previous = nmse;
    }
  }
}

TEST_P(Codecs, IntegerBytesFollowTheTurboQuantLayout) {
  // Step 0.5 is fp16 0x3800 and minimum -1 is 0xBC00. 0.25 lies halfway, and goes up.
  EXPECT_THAT(bytes_of(encode({codec("int4_minmax"), 4}, vector_of({-1, 6.5, 0.25, 1}))),
              testing::ElementsAre(0xF0, 0x43, 0x00, 0x38, 0x00, 0xBC));
  // Codes 0 to 7 in one stream, least significant bit first.
  EXPECT_THAT(bytes_of(encode({codec("int3_minmax"), 8}, vector_of({0, 1, 2, 3, 4, 5, 6, 7}))),
              testing::ElementsAre(0x88, 0xC6, 0xFA, 0x00, 0x3C, 0x00, 0x00));
  // Two's complement, halves away from zero, and an fp32 step of 1.
  EXPECT_THAT(bytes_of(encode({codec("int8_absmax"), 4}, vector_of({127, -127, 2.5, -2.5}))),
              testing::ElementsAre(0x7F, 0x81, 0x03, 0xFD, 0x00, 0x00, 0x80, 0x3F));
}

TEST_P(Codecs, Fp8RoundsToEvenAndSaturates) {
  const Tensor input = vector_of({1, 17, 19, 448, 1e6, -1e6, 0x1p-9F, 0x1p-10F, -0.0F});
  EXPECT_THAT(bytes_of(encode({codec("fp8"), 9}, input)),
              testing::ElementsAre(0x38, 0x58, 0x5A, 0x7E, 0x7E, 0xFE, 0x01, 0x00, 0x80));
}

TEST_P(Codecs, AValueOnABoundaryTakesTheCentroidAbove) {
  // A constant vector rotates to (1, 0, 0, 0), and 0 is the middle boundary. Its norm 2 is 0x4000.
  EXPECT_THAT(bytes_of(encode({codec("lloyd2"), 4}, vector_of({1, 1, 1, 1}))),
              testing::ElementsAre(0b10'10'10'11, 0x00, 0x40));
}

TEST_P(Codecs, NormCorrectionRestoresTheLengthWithoutChangingTheBytes) {
  const Tensor input = random_normal(DType::float32, {1, 1, 64}, 3);
  EXPECT_EQ(bytes_of(encode({codec("lloyd2_nc"), 64}, input)),
            bytes_of(encode({codec("lloyd2"), 64}, input)));
  const Tensor decoded = round_trip({codec("lloyd2_nc"), 64}, input);
  EXPECT_NEAR(
      squared_error(decoded, decoded, 0, {}).energy / squared_error(input, input, 0, {}).energy, 1,
      1e-3);
}

TEST_P(Codecs, SeededSignsRescueVectorsWithALargeMean) {
  const Tensor input = random_normal(DType::float32, {1, 500, 128}, 4);
  transform(input, [](float value, auto...) { return value + 3; });
  Codec with_signs = codec("lloyd4_nc");
  with_signs.transforms.get<Rotate>().seed = 1;
  EXPECT_NEAR(sweep({codec("lloyd4_nc"), 128}, input)[0].nmse(), 0.372, 0.01);
  EXPECT_LT(sweep({with_signs, 128}, input)[0].nmse(), 0.015);
}

TEST_P(Codecs, ZeroVectorsDecodeToZero) {
  const Tensor zeros = vector_of(std::vector<float>(64));
  for (const Codec& tested : fused_codecs()) {
    EXPECT_EQ(squared_error(zeros, round_trip({tested, 64}, zeros), 0, {0, 1}).error, 0);
    EXPECT_EQ(sweep({tested, 64}, zeros)[0].nmse(), 0) << label_of(tested);
  }
}

TEST_P(Codecs, AnOverflowingScaleSpoilsOnlyItsOwnHeadAndOnlyIfItIsQuantized) {
  const Tensor input = random_normal(DType::bfloat16, {2, 40, 128}, 5);
  input.set(1, 38, 7, -125000);
  for (const char* name : {"int4_minmax", "lloyd4_nc"}) {
    const std::vector<HeadSums> heads = sweep({codec(name), 128}, input);
    EXPECT_TRUE(std::isfinite(heads[0].error));
    EXPECT_FALSE(std::isfinite(heads[1].error));
    EXPECT_LT(sweep({codec(name), 128}, input, {.last = 2})[1].nmse(), 1e-6);
  }
}

TEST_P(Codecs, SweepKeepsManyLongTensorsApartAndRepeatsExactly) {
  const FittedCodec fitted(codec("lloyd3_nc"), 32);
  std::vector<Tensor> inputs(3);
  for (uint64_t seed = 0; seed < inputs.size(); ++seed)
    inputs[seed] = backend->to_device(random_normal(DType::bfloat16, {2, 2500, 32}, seed));
  std::vector<TensorView> views(70);
  for (size_t i = 0; i < views.size(); ++i) views[i] = inputs[i % 3];
  const std::vector<HeadSums> together = backend->sweep(fitted, views, {0, 2500});
  ASSERT_EQ(together.size(), 140);
  for (size_t i = 0; i < views.size(); ++i) {
    EXPECT_EQ(together[2 * i + 1].error, sweep(fitted, inputs[i % 3])[1].error) << i;
  }
}

TEST_P(Codecs, KeysAndValuesCanShareOneStridedSlot) {
  const FittedCodec fitted(codec("lloyd3"), 64);
  const Tensor input = backend->to_device(random_normal(DType::float16, {2, 9, 64}, 6));
  const Tensor slots = backend->allocate(DType::uint8, {2, 9, fitted.stages.block.bytes + 5});
  TensorView packed = slots;
  packed.data = slots.vector(0, 0) + 5;
  packed.extent.dim = fitted.stages.block.bytes;
  const Tensor decoded = backend->allocate(DType::float32, input.extent);
  backend->encode(fitted, input, packed);
  backend->decode(fitted, packed, decoded);
  EXPECT_EQ(bytes_of(backend->to_host(decoded)), bytes_of(round_trip(fitted, input)));
}

TEST_P(Codecs, DecodesToSixteenBitTypes) {
  for (const DType dtype : {DType::bfloat16, DType::float16}) {
    for (const int dim : {80, 128}) {
      const FittedCodec fitted(codec("lloyd4_nc"), dim);
      const Tensor input = backend->to_device(random_normal(dtype, {2, 9, dim}, 7));
      const Tensor narrow = backend->allocate(dtype, input.extent);
      backend->decode(fitted, backend->encoded(fitted, input), narrow);
      const Tensor wide = round_trip(fitted, input);
      const Tensor expected = random_normal(dtype, input.extent, 0);
      transform(expected, [&](float, auto... place) { return wide.at(place...); });
      EXPECT_EQ(bytes_of(backend->to_host(narrow)), bytes_of(expected));
    }
  }
}

TEST_P(Codecs, RefusesABufferOfTheWrongSize) {
  const FittedCodec fitted(codec("fp8"), 64);
  const Tensor input = backend->allocate(DType::float32, {1, 4, 64});
  EXPECT_THROW(backend->encode(fitted, input, backend->allocate(DType::uint8, {1, 4, 63})),
               std::invalid_argument);
}

}  // namespace
}  // namespace kvlens::test
