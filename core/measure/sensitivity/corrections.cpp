#include "core/measure/sensitivity/corrections.h"

#include <algorithm>
#include <cmath>

namespace kvlens {

std::vector<TrialGroup> trial_groups(size_t caches, size_t bands) {
  bands = std::clamp<size_t>(bands, 1, caches);
  std::vector<TrialGroup> groups;
  for (size_t band = 0; band < bands; ++band) {
    std::vector<CacheSlot> slots;
    for (size_t slot = band * caches / bands; slot < (band + 1) * caches / bands; ++slot)
      slots.push_back(static_cast<CacheSlot>(slot));
    for (const Side side : kSides) groups.push_back({side, slots});
  }
  return groups;
}

TrialKl KlMoments::over(int64_t positions) const {
  return {mean, std::sqrt(std::fdim(mean_square, mean * mean) / static_cast<double>(positions))};
}

double correction_from(double predicted, TrialKl measured, double noise_floor) {
  // The posterior mean of the ratio's logarithm, from a prior of N(0, kSpread²).
  constexpr double kSpread = 0.25;
  const double ratio = (measured.mean - noise_floor) / predicted;
  if (!std::isnormal(ratio) || measured.mean <= 2 * noise_floor) return 1;
  return std::pow(ratio, 1 / (1 + std::pow(measured.standard_error / measured.mean / kSpread, 2)));
}

}  // namespace kvlens
