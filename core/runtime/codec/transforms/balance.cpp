#include <algorithm>
#include <numeric>

#include "core/runtime/codec/transforms/transforms.h"

namespace kvlens {
namespace {

/// s = (E[k²] / E[q²])^p. The error in the scores is least at p = 1/4, but half of that holds up
/// better on other texts.
constexpr double kBalancePower = 0.125;
/// No channel counts as having less than this share of its head's mean energy.
constexpr double kEnergyFloor = 1e-4;

/// One head's energies over their mean. RoPE mixes each pair of channels, so a pair shares one.
std::vector<double> relative_energies(const Moments& moments, const Site& site, int head,
                                      bool centred) {
  std::vector<double> energies(site.dim);
  for (int c = 0; c < site.dim; ++c) {
    for (const int channel : {c, site.rope.partner_of(c)})
      energies[c] += moments.energy(head * site.dim + channel, centred);
  }
  const double mean = std::reduce(energies.begin(), energies.end()) / site.dim;
  for (double& energy : energies) energy = mean > 0 ? std::max(energy / mean, kEnergyFloor) : 1;
  return energies;
}

}  // namespace

std::vector<TransformOption> Balance::options() {
  return {{{"balance", "Divides each channel by a calibrated scale, which folds into the query"},
           TransformOption::Field::of(&Balance::enabled)}};
}

std::vector<TransformArray> Balance::arrays() {
  return {{"channel_scale", &Arrays::channel_scale, one_per_channel, check_divisors}};
}

void Balance::fit(FitData& data, TransformFits& fit) const {
  const Site& site = data.site();
  const Moments& cache = data.before_rope();
  const Moments queries = data.queries();
  const bool centred = !fit.mean.empty();
  for (int head = 0; head < site.heads; ++head) {
    std::ranges::transform(relative_energies(cache, site, head, centred),
                           relative_energies(queries, site, head, false),
                           std::back_inserter(fit.channel_scale), [](double key, double query) {
                             return static_cast<float>(std::pow(key / query, kBalancePower));
                           });
  }
}

Balance::Tables Balance::tables(TableBuilder& builder) const {
  return {builder.add(builder.fit.channel_scale)};
}

}  // namespace kvlens
