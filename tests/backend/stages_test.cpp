// Walks the whole codec table, and random mixes of its stages, on the CPU and on CUDA.

#include <fmt/format.h>

#include <cmath>
#include <numbers>

#include "core/plan/fit/fitting.h"
#include "core/runtime/backend/cpu/staged_kernels.h"
#include "tests/backend/backend_fixture.h"

namespace kvlens::test {
namespace {

using Stages = BackendTest;
INSTANTIATE_TEST_SUITE_P(, Stages, BackendTest::devices(), BackendTest::name);

std::string hex_of(const Tensor& packed) {
  return fmt::format("{:02x}",
                     fmt::join(packed.vector(0, 0), packed.vector(0, 0) + packed.bytes(), ""));
}

double dot(const TensorView& a, int64_t a_token, const TensorView& b, int64_t b_token) {
  double sum = 0;
  for (int64_t c = 0; c < a.extent.dim; ++c)
    sum += double{a.at(0, a_token, c)} * b.at(0, b_token, c);
  return sum;
}

Tensor unit_vectors(int64_t count, int dim, uint64_t seed) {
  Tensor vectors = random_normal(DType::float32, {1, count, dim}, seed);
  double length = 0;
  transform(vectors, [&](float value, int64_t, int64_t token, int64_t channel) {
    if (channel == 0) length = std::sqrt(dot(vectors, token, vectors, token));
    return static_cast<float>(value / length);
  });
  return vectors;
}

TEST_P(Stages, SweepAndCompareReportTheErrorOfTheEncodedBytes) {
  constexpr std::array kTypes{DType::float32, DType::bfloat16, DType::float16};
  constexpr Keep kKeep{2, 3};
  uint64_t seed = 0;
  for (const Codec& tested : lossy_codecs()) {
    for (const int dim : kStagedHeadSizes) {
      SCOPED_TRACE(fmt::format("{} at size {}", label_of(tested), dim));
      const Tensor input = random_normal(kTypes[++seed % kTypes.size()], {2, 37, dim}, dim);
      const FittedCodec fitted = fitted_with_rope(tested, input);
      const Tensor decoded = round_trip(fitted, input);
      const std::vector<HeadSums> swept = sweep(fitted, input, kKeep);
      const std::vector<HeadSums> compared = backend->compare(
          backend->to_device(input), backend->to_device(decoded), kKeep.quantized(37));
      // That sweep turns the error back with float16 operands.
      const double share = runs_gpu_kernels() && tested.code == Code::short_trellis ? 1e-3 : 1e-4;
      for (int head = 0; head < 2; ++head) {
        const SquaredError expected = squared_error(input, decoded, head, kKeep.quantized(37));
        ASSERT_NEAR(swept[head].energy / expected.energy, 1, 1e-5);
        const auto is_within = [nmse = expected.nmse()](double part) {
          return testing::AnyOf(nmse,  // which may be infinite
                                testing::DoubleNear(nmse, part * nmse + 1e-9));
        };
        ASSERT_THAT(swept[head].nmse(), is_within(share));
        ASSERT_THAT(compared[head].nmse(), is_within(1e-5));
        // A graded basis moves the error to channels that the queries do not read.
        const bool has_graded_basis = tested.transforms.get<Basis>().kind == BasisKind::graded;
        if (dim < 64 || tested.percentile < 99 || has_graded_basis) continue;
        ASSERT_LT(expected.nmse(), 16 * std::pow(4.0, -std::min(tested.bits, 6)));
      }
    }
  }
}

TEST_P(Stages, EveryReportedByteIsWritten) {
  for (const Codec& tested : lossy_codecs()) {
    for (const int dim : {6, 80, 128}) {
      SCOPED_TRACE(fmt::format("{} at size {}", label_of(tested), dim));
      const Tensor input = random_normal(DType::bfloat16, {2, 70, dim}, 1);
      const FittedCodec fitted = fitted_with_rope(tested, input);
      const BlockSize block = block_size(tested, dim);
      const auto encode_over = [&](uint8_t filler) {
        const Tensor filled =
            host_tensor(DType::uint8, {2, ceil_div(70, block.tokens), block.bytes});
        std::fill_n(filled.vector(0, 0), filled.bytes(), filler);
        const Tensor packed = backend->to_device(filled);
        backend->encode(fitted, backend->to_device(input), packed);
        return hex_of(backend->to_host(packed));
      };
      ASSERT_TRUE(encode_over(0) == encode_over(0xFF));
    }
  }
}

TEST_P(Stages, FusedKernelsGiveTheBytesOfTheStages) {
  for (const Codec& tested : fused_codecs()) {
    for (const int dim : {5, 64, 80, 128}) {
      SCOPED_TRACE(fmt::format("{} at size {}", label_of(tested), dim));
      const Tensor input = random_normal(DType::bfloat16, {2, 37, dim}, dim);
      const FittedCodec fused(tested, dim);
      FittedCodec staged = fused;
      staged.staged_only = true;
      ASSERT_TRUE(backend->has_fused_kernels(fused));
      ASSERT_FALSE(backend->has_fused_kernels(staged));
      // A norm is summed in another order, which can move a value across a boundary.
      ASSERT_LE(differing_bytes(encode(fused, input), encode(staged, input)),
                tested.code == Code::lloyd_max ? 4 : 0);
    }
  }
}

TEST(StagesOnTheCpu, GiveTheSameBytesAndValuesInEveryInstructionSet) {
  const std::unique_ptr<Backend> backend = make_cpu_backend();
  for (const Codec& tested : lossy_codecs()) {
    for (const int dim : {48, 100}) {
      const Tensor input = random_normal(DType::bfloat16, {2, 37, dim}, dim);
      FittedCodec codec = fitted_with_rope(tested, input);
      codec.staged_only = true;
      transform(input, [](float value, int64_t, int64_t token, int64_t channel) {
        return token == 3 ? 0 : token == 5 && channel == 7 ? 900 : value;
      });
      std::vector<std::pair<Tensor, Tensor>> results;
      for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
        hwy::SetSupportedTargetsForTest(target);
        results.emplace_back(backend->encoded(codec, input), backend->round_trip(codec, input));
        hwy::SetSupportedTargetsForTest(0);
        ASSERT_EQ(differing_bytes(results.back().first, results.front().first) +
                      differing_bytes(results.back().second, results.front().second),
                  0)
            << label_of(tested) << " at size " << dim << " in " << hwy::TargetName(target);
      }
    }
  }
}

TEST_P(Stages, GgmlBlocksHaveTheBytesOfItsReferenceEncoder) {
  const Tensor block = random_normal(DType::float32, {1, 1, 32}, 0);
  transform(block, [](float, int64_t, int64_t, int64_t i) {
    return static_cast<float>(7 * i % 32 - 13) / 8;
  });
  for (const auto& [name, bytes] : std::vector<std::pair<const char*, const char*>>{
           {"q8_0", "8924a4d607386ab9eb1c4e7fcf003163b2e4154778c8f92a5cabdd0e4071c0f22355"},
           {"q4_0", "80b47e4b08c4815c29d6a3704b18c5926d3a"},
           {"q4_1", "223480be80b3f72a6e91d5084c7fb3e62a5d91c4"},
           {"q5_0", "80b063cc9831dc751f7913b943bc46e086208a24ca54"},
           {"q5_1", "003080be983367cc0077ee55cc33aa1188ff66dd44bb2299"},
           {"iq4_nl", "8da46e3b07c4914d2ae6b2703c18d4915d2a"}}) {
    EXPECT_EQ(hex_of(encode({codec(name), 32}, block)), bytes) << name;
  }
}

TEST_P(Stages, ReportedBytesAreThoseOfTheBuffer) {
  const Tensor input = random_normal(DType::bfloat16, {8, 256, 128}, 1);
  EXPECT_EQ(encode({codec("q4_0"), 128}, input).bytes(), 8 * 256 * 72);
  EXPECT_EQ(encode({codec("q8_0"), 128}, input).bytes(), 8 * 256 * 136);
  EXPECT_EQ(block_size(codec("q4_0"), 80).bytes, 3 * 18);  // the padding counts
  for (Codec tested : table_codecs()) {
    tested.delay = 0;
    const LayerPlan layer{model_shape(1).layers[CacheSlot{0}], {tested, {}}};
    EXPECT_EQ(footprint(layer, Side::key, {}, 256).bytes,
              encode(fitted_on(tested, input), input).bytes())
        << label_of(tested);
  }
}

TEST_P(Stages, FastDeployRoundsToAWholeNumberFirstAndStoresWithABias) {
  const Tensor input = vector_of({-300, 0.4F, 2.5F, 3.5F});
  const auto with_step_one = [&](const char* name, std::vector<float> zero_points = {}) {
    const Codec tested = codec(name);
    Fit fit;
    fit.scale = std::vector<float>(tested.per == Per::channel ? 4 : 1, 1);
    fit.zero_point = std::move(zero_points);
    return FittedCodec(tested, {4}, fit);
  };
  EXPECT_EQ(hex_of(encode(with_step_one("fastdeploy_int8"), input)), "01808284");
  EXPECT_EQ(hex_of(encode(with_step_one("fastdeploy_int4_zp", {0, 0.25F, 0.5F, 9}), input)),
            "90fb");
  EXPECT_EQ(hex_of(encode(with_step_one("fastdeploy_fp8"), input)), "f9004048");
  EXPECT_EQ(hex_of(encode({codec("block_wise_fp8"), 4}, vector_of({-896, 0.8F, 5, 7}))),
            "fe0040480040");
}

TEST_P(Stages, ZeroAndConstantVectorsSurvive) {
  for (const Codec& tested : table_codecs()) {
    for (const float constant : {0.0F, -3.0F}) {
      // KVTuner's zero point for a constant is too large for fp16, in its own code too.
      const DType type = tested.scale == ScaleRule::kvtuner ? DType::bfloat16 : DType::float32;
      const Tensor input = random_normal(type, {1, 32, 64}, 0);
      transform(input, [=](float, auto...) { return constant; });
      const FittedCodec fitted = fitted_on(tested, input);
      const SquaredError sums = squared_error(input, round_trip(fitted, input), 0, {0, 32});
      // A plain Hadamard turns a constant vector into one spike, which a Gaussian codebook clips.
      const double bound = tested.code == Code::lloyd_max || tested.bits < 4 ? 4 : 0.1;
      EXPECT_LE(sums.error, bound * sums.energy + 1e-20) << label_of(tested) << " on " << constant;
    }
  }
}

TEST_P(Stages, AHugeVectorSpoilsNoOtherHeadAndIsNeverSilentlyLost) {
  const Tensor ordinary = random_normal(DType::bfloat16, {2, 32, 64}, 1);
  for (const Codec& tested : table_codecs()) {
    const FittedCodec fitted = fitted_on(tested, ordinary);
    for (const float huge : {-1e7F, 3e38F}) {
      SCOPED_TRACE(fmt::format("{} with {}", label_of(tested), huge));
      const Tensor input = random_normal(DType::bfloat16, {2, 32, 64}, 1);
      input.set(1, 9, 7, huge);
      const std::vector<HeadSums> heads = sweep(fitted, input);
      ASSERT_EQ(heads[0].error, sweep(fitted, ordinary)[0].error);
      const double nmse = squared_error(input, round_trip(fitted, input), 1, {0, 32}).nmse();
      if (std::isfinite(heads[1].error) && std::isfinite(heads[1].energy)) {
        ASSERT_NEAR(heads[1].nmse(), nmse, 1e-3 * nmse + 1e-9);
      }
      if (tested.has_fixed_scale() && tested.outliers == 0) ASSERT_GE(heads[1].clipped, 1);
    }
  }
}

TEST_P(Stages, EveryRotationIsOrthogonalAtAwkwardSizes) {
  for (const Rotation rotation : {Rotation::hadamard, Rotation::dense, Rotation::ggml}) {
    for (const int dim : {80, 96, 192, 576}) {
      SCOPED_TRACE(fmt::format("{} at size {}", name_of(rotation), dim));
      const FittedCodec fitted(
          nearest_valid({.transforms = {Rotate{3, rotation}}, .code = Code::fp8_e5m2}), dim);
      const Tensor input = unit_vectors(16, dim, 1);
      const Tensor rotated = cpu::transformed(fitted, input);
      for (int64_t i = 0; i < 16 * 16; ++i) {
        ASSERT_NEAR(dot(rotated, i / 16, rotated, i % 16), dot(input, i / 16, input, i % 16), 1e-5);
      }
      // Decoding rotates the levels back, and rotating that again must give the very levels.
      const Tensor again = cpu::transformed(fitted, round_trip(fitted, input));
      transform(rotated, [](float value, auto...) { return round_to_e5m2(value); });
      ASSERT_LT(std::sqrt(squared_error(rotated, again, 0, {0, 16}).nmse()), 1e-5);
    }
  }
}

TEST_P(Stages, ThePapersDistortionAndInnerProductTablesHold) {
  constexpr int kDim = 512;
  constexpr int64_t kCount = 256;
  constexpr std::array kDistortion{0.3634, 0.1175, 0.03455, 0.0095};
  constexpr std::array kProductError{1.57, 0.57, 0.184, 0.054};
  const Tensor keys = unit_vectors(kCount, kDim, 1);
  const Tensor queries = unit_vectors(64, kDim, 2);
  const auto slope = [&](const Tensor& decoded) {
    double sum = 0;
    for (int64_t i = 0; i < kCount; ++i) sum += dot(keys, i, decoded, i);
    return sum / kCount;
  };
  for (int bits = 1; bits <= 4; ++bits) {
    const Tensor plain = round_trip({codec(fmt::format("turboquant_mse{}", bits)), kDim}, keys);
    EXPECT_NEAR(squared_error(keys, plain, 0, {0, kCount}).nmse() / kDistortion[bits - 1], 1, 0.02);
    EXPECT_NEAR(slope(plain), bits == 1 ? 2 / std::numbers::pi : 1 - kDistortion[bits - 1], 0.005);

    const Tensor unbiased = round_trip({codec(fmt::format("turboquant_prod{}", bits)), kDim}, keys);
    double squares = 0;
    for (int64_t i = 0; i < kCount * 64; ++i) {
      squares +=
          std::pow(dot(unbiased, i / 64, queries, i % 64) - dot(keys, i / 64, queries, i % 64), 2);
    }
    EXPECT_NEAR(squares / (kCount * 64) * kDim / kProductError[bits - 1], 1, 0.05) << bits;
    EXPECT_NEAR(slope(unbiased), 1, 0.01);
  }
}

TEST_P(Stages, ATrellisBeatsTheBestScalarQuantizer) {
  const Tensor input = unit_vectors(300, 128, 1);
  for (int bits = 1; bits <= 6; ++bits) {
    const auto nmse = [&](Code code) {
      return sweep({{.scale = ScaleRule::best_fit, .code = code, .bits = bits}, 128}, input)[0]
          .nmse();
    };
    EXPECT_LT(nmse(Code::trellis), 0.87 * nmse(Code::beta)) << bits;
    EXPECT_GT(nmse(Code::trellis), std::pow(4.0, -bits)) << bits;
  }
}

TEST_P(Stages, TheSplitFindsEachHeadsLargestChannels) {
  const Tensor input = random_normal(DType::float32, {2, 200, 128}, 1);
  transform(input, [](float value, int64_t head, int64_t, int64_t c) {
    return c % 4 == head ? 10 * value : value;
  });
  // Nearly all energy then lies in the channels that have three bits.
  for (const HeadSums& head : sweep(fitted_on(codec("turboquant_split2"), input), input))
    EXPECT_NEAR(head.nmse(), 0.034, 0.003);
  EXPECT_EQ(block_size(codec("turboquant_split2"), 128).bytes, 128 * 2.25 / 8 + 2 * 2);
}

TEST_P(Stages, AnOutlierIsStoredApartAndCostsTheOthersNothing) {
  const Tensor input = random_normal(DType::float16, {1, 50, 300}, 1);
  Codec sparse = codec("int4_absmax");
  const double before = sweep({sparse, 300}, input)[0].error;
  for (int64_t token = 0; token < 50; ++token) input.set(0, token, 250 + token, -900);
  sparse.outliers = 1;
  EXPECT_NEAR(sweep({sparse, 300}, input)[0].error / before, 1, 0.03);
  EXPECT_EQ(round_trip({sparse, 300}, input).at(0, 49, 299), -900);
}

TEST_P(Stages, ASliceRunsAsItDoesWithinTheWhole) {
  const Tensor input = random_normal(DType::float32, {3, 40, 64}, 1);
  for (const char* name : {"balanced4", "kvquant3_key", "int4_channel_zp", "turboquant_split2"}) {
    const FittedCodec fitted = fitted_with_rope(codec(name), input);
    const Tensor resident = backend->to_device(input);
    const Tensor part =
        backend->to_host(backend->round_trip(fitted.from(2, 30), resident.head(2).tokens(30, 10)));
    EXPECT_EQ(
        squared_error(round_trip(fitted, input).head(2).tokens(30, 10), part, 0, {0, 10}).error, 0)
        << name;
  }
}

}  // namespace
}  // namespace kvlens::test
