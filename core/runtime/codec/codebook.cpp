#include "core/runtime/codec/codebook.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/base/memo.h"

namespace kvlens {
namespace {

// vLLM's procedure, in units of sigma. Its centroids differ from the converged ones by up to
// 0.0017, so the same bytes need the same start, quadrature and number of steps.
constexpr double kStartRange = 3.5;
constexpr double kOuterEdge = 10.5;
constexpr int kPanels = 200;
constexpr int kMaxSteps = 200;
constexpr double kSettled = 1e-10;

/// The mean of a standard Gaussian between two edges, by the trapezoid rule.
double cell_mean(double low, double high) {
  double mass = 0;
  double moment = 0;
  for (int i = 0; i <= kPanels; ++i) {
    const double x = low + (high - low) * i / kPanels;
    const double weight = (i == 0 || i == kPanels ? 0.5 : 1.0) * std::exp(-x * x / 2);
    mass += weight;
    moment += weight * x;
  }
  return moment / mass;
}

/// The problem is symmetric, so only the positive centroids are solved for.
std::vector<double> positive_centroids(int bits) {
  const size_t count = size_t{1} << (bits - 1);
  std::vector<double> centroids(count);
  for (size_t i = 0; i < count; ++i) {
    centroids[i] = kStartRange * (static_cast<double>(i) + 0.5) / static_cast<double>(count);
  }
  for (int step = 0; step < kMaxSteps; ++step) {
    std::vector<double> next(count);
    double largest_move = 0;
    for (size_t i = 0; i < count; ++i) {
      next[i] = cell_mean(i == 0 ? 0 : (centroids[i - 1] + centroids[i]) / 2,
                          i + 1 == count ? kOuterEdge : (centroids[i] + centroids[i + 1]) / 2);
      largest_move = std::max(largest_move, std::abs(next[i] - centroids[i]));
    }
    if (largest_move < kSettled) break;
    centroids = std::move(next);
  }
  return centroids;
}

LookupGrid coarsest_grid(const Codebook& codebook) {
  const std::vector<float>& boundaries = codebook.boundaries;
  LookupGrid grid;
  grid.gain = 0.5F / std::max({boundaries.back(), -boundaries.front(),
                               codebook.centroids[boundaries.size() / 2 + 1]});
  const auto share_a_cell = [&](float a, float b) { return grid.cell_of(a) == grid.cell_of(b); };
  grid.boundary.resize(boundaries.size());
  while (std::ranges::adjacent_find(boundaries, share_a_cell) != boundaries.end()) {
    grid.boundary.emplace_back();
  }

  std::ranges::fill(grid.boundary, std::numeric_limits<float>::infinity());
  for (const float boundary : boundaries) grid.boundary[grid.cell_of(boundary)] = boundary;
  int32_t code = 0;
  for (size_t entry = 0; entry <= grid.boundary.size(); ++entry) {
    grid.code.push_back(code);
    grid.level.push_back(codebook.centroids[code]);
    if (entry < grid.boundary.size() && std::isfinite(grid.boundary[entry])) ++code;
  }
  return grid;
}

Codebook solve(int bits, int dim) {
  std::vector<float> centroids;
  for (const double centroid : positive_centroids(bits)) {
    const auto scaled = static_cast<float>(centroid / std::sqrt(dim));
    centroids.insert(centroids.begin(), -scaled);
    centroids.push_back(scaled);
  }
  return codebook_of(std::move(centroids));
}

}  // namespace

Codebook codebook_of(std::vector<float> centroids) {
  Codebook codebook{std::move(centroids), {}, {}};
  for (size_t i = 1; i < codebook.centroids.size(); ++i) {
    codebook.boundaries.push_back((codebook.centroids[i - 1] + codebook.centroids[i]) / 2);
  }
  codebook.grid = coarsest_grid(codebook);
  return codebook;
}

int LookupGrid::cell_of(float value) const {
  const float position = std::clamp(std::fma(value, gain, 0.5F), 0.0F, 1.0F);
  const auto last_cell = static_cast<float>(boundary.size() - 1);
  return static_cast<int>(std::fma(position, last_cell, 0x1p23F) - 0x1p23F);
}

const Codebook& lloyd_max_codebook(int bits, int dim) {
  return memoized(std::pair(bits, dim), [&] { return solve(bits, dim); });
}

}  // namespace kvlens
