#include <cmath>
#include <random>

#include "core/runtime/codec/format/random_tables.h"
#include "tests/support/codec_cases.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

TEST(Codebook, HasVllmsCentroids) {
  const std::vector<std::vector<double>> positive_halves{
      {0.797701},
      {0.452572, 1.509559},
      {0.244984, 0.755646, 1.343180, 2.150350},
      {0.128428, 0.388138, 0.656880, 0.942448, 1.256258, 1.617882, 2.068447, 2.730922}};
  for (int bits = 1; bits <= 4; ++bits) {
    const std::vector<double>& expected = positive_halves[bits - 1];
    const std::vector<float>& centroids = lloyd_max_codebook(bits, 128).centroids;
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_NEAR(centroids[expected.size() + i] * std::sqrt(128), expected[i], 1e-6);
    }
  }
}

TEST(Codebook, TheLookupGridIsExactEvenNextToABoundary) {
  std::mt19937 generator(1);
  std::normal_distribution<float> normal(0, 0.3F);
  for (int bits = 1; bits <= 8; ++bits) {
    for (const int dim : {5, 64, 128, 576}) {
      const Codebook& codebook = lloyd_max_codebook(bits, dim);
      std::vector<float> values{-1e30F, 1e30F};
      for (const float boundary : codebook.boundaries) {
        values.insert(values.end(), {std::nextafter(boundary, -9.0F), boundary,
                                     std::nextafter(boundary, 9.0F), normal(generator)});
      }
      for (const float value : values) {
        const int cell = codebook.grid.cell_of(value);
        const int entry = cell + static_cast<int>(value >= codebook.grid.boundary[cell]);
        const auto expected =
            std::ranges::upper_bound(codebook.boundaries, value) - codebook.boundaries.begin();
        ASSERT_EQ(codebook.grid.code[entry], expected) << bits << " bits, " << value;
        ASSERT_EQ(codebook.grid.level[entry], codebook.centroids[expected]);
      }
    }
  }
}

TEST(Codec, SeededSignsNeverChange) {
  // mt19937 then starts 3499211612, 581869302, 3890346734, 3586334585.
  EXPECT_THAT(seeded_signs(5489, 4), testing::ElementsAre(-1, 1, -1, -1));
}

TEST(Codec, EveryNameIsItsOwnLabel) {
  for (const NamedCodec& named : codec_table()) EXPECT_EQ(label_of(named.codec), named.name);
  Codec changed = codec("int4_minmax");
  changed.transforms = {Rotate{3, Rotation::hadamard}};
  EXPECT_EQ(label_of(changed), "int4_minmax rotated signs 3");
}

TEST(Codec, AnyCombinationHasANearestValidOne) {
  std::mt19937 generator(2);
  for (int trial = 0; trial < 2000; ++trial) EXPECT_NO_THROW(validate(random_codec(generator)));
}

}  // namespace
}  // namespace kvlens::test
