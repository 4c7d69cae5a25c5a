// Walks the list of transforms, so a new one is tested here with no change.

#include <cmath>

#include "core/runtime/backend/cpu/staged_kernels.h"
#include "tests/backend/backend_fixture.h"

namespace kvlens::test {
namespace {

using EveryTransform = BackendTest;
INSTANTIATE_TEST_SUITE_P(, EveryTransform, BackendTest::devices(), BackendTest::name);

constexpr TokenRange kAllTokens{0, 40};

/// Channels differ in mean and in size, so that every fitted transform has something to do.
Tensor uneven_vectors() {
  Tensor vectors = random_normal(DType::float32, {2, kAllTokens.end, 128}, 1);
  transform(vectors, [](float value, int64_t head, int64_t, int64_t c) {
    return (value + std::sin(static_cast<float>(c * c))) * static_cast<float>(1 + (c + head) % 4);
  });
  return vectors;
}

/// Calls `check(base, variant)` for each way to add each transform to codecs with fused kernels.
template <typename Check>
void for_each_variant(Check check) {
  Transforms().for_each([&]<typename Transform>(const Transform&) {
    int count = 0;
    for (const Codec& base : {codec("int8_absmax"), codec("fp8"), codec("lloyd7"),
                              with_rotation(codec("lloyd7"), Rotation::none)}) {
      for (const Codec& variant : variants_with<Transform>(base)) {
        // At this head size, llama.cpp's rotation of keys is the plain Hadamard.
        if (rotation_of(base) == Rotation::hadamard && rotation_of(variant) == Rotation::ggml)
          continue;
        SCOPED_TRACE(label_of(variant));
        check(base, variant);
        ++count;
      }
    }
    EXPECT_GT(count, 0) << Transform::options().front().spec.key << " was not tested";
  });
}

TEST_P(EveryTransform, IsDeclaredAndEqualsTheGeneralPathOrTakesIt) {
  const Tensor input = uneven_vectors();
  for_each_variant([&](const Codec& base, const Codec& variant) {
    const FittedCodec without = fitted_with_rope(base, input);
    const FittedCodec fitted = fitted_with_rope(variant, input);
    ASSERT_TRUE(backend->has_fused_kernels(without));
    const Tensor packed = host_tensor(DType::uint8, fitted.packed_extent(input.extent));
    const Tensor expected = host_tensor(DType::float32, input.extent);
    cpu::staged_encode(fitted, input, packed);
    cpu::staged_decode(fitted, packed, expected);
    const double error = squared_error(input, expected, 1, kAllTokens).error;
    const auto distance = [&](const FittedCodec& run) {
      return squared_error(expected, round_trip(run, input), 1, kAllTokens).error / error;
    };
    ASSERT_GT(distance(without), 0.1) << "skipping the transform would not show";

    // A fused kernel sums a norm in another order, which can move a value across a boundary.
    const bool is_fused = backend->has_fused_kernels(fitted);
    EXPECT_LE(differing_bytes(packed, encode(fitted, input)),
              is_fused && variant.code == Code::lloyd_max ? 8 : 0);
    EXPECT_LE(distance(fitted), is_fused ? 1e-2 : 0);
    EXPECT_NEAR(sweep(fitted, input)[1].error / error, 1, 1e-2);
  });
}

TEST(Transforms, EachIsInverted) {
  const Tensor input = uneven_vectors();
  const auto backend = make_cpu_backend();
  for_each_variant([&](const Codec&, const Codec& variant) {
    const Tensor decoded = backend->round_trip(fitted_with_rope(variant, input), input);
    // The Gaussian codebook clips these vectors a little; a wrong inverse would give about 1.
    EXPECT_LT(squared_error(input, decoded, 1, kAllTokens).nmse(),
              variant.code == Code::lloyd_max ? 0.05 : 1e-3);
  });
}

TEST(Transforms, TheFusedCpuKernelsDeclareOnlyTheHadamardRotation) {
  const Tensor input = uneven_vectors();
  for_each_variant([&](const Codec&, const Codec& variant) {
    EXPECT_EQ(cpu::supports(fitted_with_rope(variant, input)),
              variant.transforms.has_only<Rotate>() && rotation_of(variant) == Rotation::hadamard);
  });
}

TEST(Transforms, EachIsAFeatureThatACodecWithoutItLacks) {
  for_each_variant([&](const Codec& base, const Codec& variant) {
    const bool only_reseeds =
        !has_transform_besides_rotation(variant) && rotation_of(variant) == rotation_of(base);
    EXPECT_EQ(features_of(base).includes(features_of(variant)), only_reseeds);
  });
}

}  // namespace
}  // namespace kvlens::test
