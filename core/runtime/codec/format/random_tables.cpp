#include "core/runtime/codec/format/random_tables.h"

#include <cmath>
#include <numbers>
#include <numeric>
#include <random>
#include <span>

#include "core/base/memo.h"

namespace kvlens {
namespace {

/// Sign i is negative if this bit of the generator's output i is set.
std::vector<float> signs_from_bit(uint32_t seed, int bit, int dim) {
  std::mt19937 generator(seed);
  std::vector<float> signs(dim);
  for (float& sign : signs) sign = (generator() >> bit & 1) != 0 ? -1.0F : 1.0F;
  return signs;
}

/// By Box and Muller's method.
std::vector<double> gaussians(uint32_t seed, int count) {
  std::mt19937 generator(seed);
  const auto uniform = [&] { return (static_cast<double>(generator()) + 0.5) * 0x1p-32; };
  std::vector<double> numbers(count);
  for (double& number : numbers) {
    const double radius = std::sqrt(-2 * std::log(uniform()));
    number = radius * std::cos(2 * std::numbers::pi * uniform());
  }
  return numbers;
}

std::vector<float> with_transpose(const std::vector<double>& matrix, int dim) {
  std::vector<float> both(matrix.begin(), matrix.end());
  for (int i = 0; i < dim * dim; ++i)
    both.push_back(static_cast<float>(matrix[i % dim * dim + i / dim]));
  return both;
}

/// Gram and Schmidt's method: the Q of a QR decomposition whose R has a positive diagonal.
void orthonormalise_rows(std::vector<double>& matrix, int dim) {
  const auto row = [&](int index) {
    return std::span(matrix).subspan(size_t{1} * index * dim, dim);
  };
  const auto dot = [](std::span<double> a, std::span<double> b) {
    return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0);
  };
  for (int i = 0; i < dim; ++i) {
    for (int earlier = 0; earlier < i; ++earlier) {
      const double overlap = dot(row(i), row(earlier));
      for (int c = 0; c < dim; ++c) row(i)[c] -= overlap * row(earlier)[c];
    }
    const double length = std::sqrt(dot(row(i), row(i)));
    for (double& value : row(i)) value /= length;
  }
}

}  // namespace

std::vector<float> seeded_signs(uint32_t seed, int dim) { return signs_from_bit(seed, 31, dim); }

std::vector<float> vllm_signs(int dim, int block) {
  // vLLM draws them with torch.bernoulli, which compares the low 24 bits of each output.
  std::vector<float> signs = signs_from_bit(0x9E3779B9U, 23, dim);
  for (int c = block; c < dim; ++c) signs[c] = signs[c - block];
  return signs;
}

std::vector<float> octave_signs(int dim) {
  return signs_from_bit(0x5E17, 0, dim);  // torch.randint(0, 2) takes each output's remainder
}

const std::vector<float>& gaussian_matrices(uint32_t seed, int dim) {
  return memoized(std::pair(seed, dim),
                  [&] { return with_transpose(gaussians(seed, dim * dim), dim); });
}

const std::vector<float>& rotation_matrices(uint32_t seed, int dim) {
  return memoized(std::pair(seed, dim), [&] {
    std::vector<double> matrix = gaussians(seed, dim * dim);
    orthonormalise_rows(matrix, dim);
    return with_transpose(matrix, dim);
  });
}

}  // namespace kvlens
