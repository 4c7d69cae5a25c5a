#include "core/runtime/codec/beta_codebook.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/base/memo.h"

namespace kvlens {
namespace {

constexpr int kBetaPanels = 1 << 14;
constexpr int kSteps = 2000;
constexpr double kReachInSigmas = 9;

/// A running integral over the angle whose sine is the coordinate, where the density has no pole.
class Integral {
 public:
  template <typename Density>
  Integral(double reach, Density density) : width_(reach / kBetaPanels), sums_(kBetaPanels + 1) {
    for (int i = 0; i < kBetaPanels; ++i) sums_[i + 1] = sums_[i] + density((i + 0.5) * width_);
  }

  double up_to(double coordinate) const {
    const double place = std::min(std::asin(coordinate) / width_, double{kBetaPanels});
    const int panel = std::min(static_cast<int>(place), kBetaPanels - 1);
    return std::lerp(sums_[panel], sums_[panel + 1], place - panel);
  }
  double quantile(double share) const {
    return std::sin(
        width_ *
        static_cast<double>(std::ranges::lower_bound(sums_, share * sums_.back()) - sums_.begin()));
  }

 private:
  double width_;
  std::vector<double> sums_;
};

std::vector<double> positive_beta_centroids(int count, int dim) {
  const double reach = std::min(std::numbers::pi / 2, kReachInSigmas / std::sqrt(dim));
  const auto density = [=](double angle) { return std::pow(std::cos(angle), dim - 2); };
  const Integral mass(reach, density);
  const Integral moment(reach, [&](double angle) { return std::sin(angle) * density(angle); });

  // Many levels lie as the cube root of the density, so from there Lloyd's steps have little to do.
  const Integral spacing(reach, [=](double angle) { return std::pow(std::cos(angle), dim / 3.0); });
  std::vector<double> centroids(count);
  for (int i = 0; i < count; ++i) centroids[i] = spacing.quantile((i + 0.5) / count);
  for (int step = 0; step < kSteps; ++step) {
    double low = 0;
    for (int i = 0; i < count; ++i) {
      const double high = i + 1 < count ? (centroids[i] + centroids[i + 1]) / 2 : 1;
      centroids[i] =
          (moment.up_to(high) - moment.up_to(low)) / (mass.up_to(high) - mass.up_to(low));
      low = high;
    }
  }
  return centroids;
}

}  // namespace

const std::vector<float>& beta_centroids(int bits, int dim) {
  return memoized(std::pair(bits, dim), [&] {
    std::vector<float> centroids(bits == 0 ? 1 : 0);
    for (const double centroid : positive_beta_centroids((1 << bits) / 2, std::max(dim, 2))) {
      centroids.insert(centroids.begin(), static_cast<float>(-centroid));
      centroids.push_back(static_cast<float>(centroid));
    }
    return centroids;
  });
}

}  // namespace kvlens
