#include "core/codec/fitted_codec.h"

#include <cmath>
#include <random>

#include "core/base/error.h"

namespace kvlens {
namespace {

/// Saved presets rely on this sequence. The standard fixes mt19937's output, not a distribution's.
std::vector<float> seeded_signs(uint32_t seed, int dim) {
  std::mt19937 generator(seed);
  std::vector<float> signs(dim);
  for (float& sign : signs) sign = (generator() >> 31) != 0 ? -1.0F : 1.0F;
  return signs;
}

VectorFormat format_of(const Codec& codec, int dim) {
  validate(codec);
  if (!codec.is_lossy()) throw std::invalid_argument("codec 'none' has nothing to run");
  if (dim < 1 || dim > kMaxHeadDim) {
    throw InputError("head size {} is outside the supported 1 to {}", dim, kMaxHeadDim);
  }
  const auto levels = static_cast<float>(1 << codec.bits);
  float lowest = 0;
  float highest = levels - 1;
  if (codec.code == Code::fp8_e4m3) {
    lowest = -kLargestE4m3;
    highest = kLargestE4m3;
  } else if (codec.scale == ScaleRule::abs_max) {
    lowest = -levels / 2;
    highest = levels / 2 - 1;
  }
  const int block = rotation_block(codec, dim);
  return {.code = codec.code,
          .scale = codec.scale,
          .bits = codec.bits,
          .dim = dim,
          .rotation_block = block,
          .rotation_gain = static_cast<float>(1 / std::sqrt(block)),
          .lowest_level = lowest,
          .highest_level = highest,
          .norm_correction = codec.norm_correction};
}

}  // namespace

FittedCodec::FittedCodec(const Codec& codec, int dim)
    : format(format_of(codec, dim)), vector_bytes(kvlens::vector_bytes(codec, dim)) {
  if (codec.sign_seed) signs = seeded_signs(*codec.sign_seed, dim);
  if (codec.code == Code::lloyd_max) codebook = &lloyd_max_codebook(codec.bits, dim);
}

}  // namespace kvlens
