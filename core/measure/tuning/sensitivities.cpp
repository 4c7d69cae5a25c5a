#include "core/measure/tuning/sensitivities.h"

#include <algorithm>
#include <cmath>

#include "core/measure/quality/statistics.h"

namespace kvlens {
namespace {

/// One trial is a noisy measure, so those of a place's other codecs count too: by 1/e if their
/// estimate is four times larger or smaller.
constexpr double kPoolingWidth = 1.386;

bool is_usable(double figure) { return std::isfinite(figure) && figure > 0; }

}  // namespace

bool Sensitivities::has_trials() const {
  return !corrections.empty() || std::ranges::any_of(entries, [](const auto& entry) {
    return entry.second.kl.has_value();
  });
}

double Sensitivities::noise_floor(CacheSlot slot) const {
  if (null_trials.empty()) return 0;
  const auto above = null_trials.lower_bound(slot);
  if (above == null_trials.begin()) return above->second;
  const auto below = std::prev(above);
  if (above == null_trials.end()) return below->second;
  return std::lerp(below->second, above->second,
                   static_cast<double>(to_int(slot) - to_int(below->first)) /
                       static_cast<double>(to_int(above->first) - to_int(below->first)));
}

std::optional<double> Sensitivities::kl_per_error(const Placement& near, bool anywhere) const {
  const double own_error = entries.at(near).estimate();
  double sum = 0;
  double weights = 0;
  // No codec sorts before `none`.
  for (auto at = anywhere ? entries.begin() : entries.lower_bound({near.slot, near.side, {}});
       at != entries.end(); ++at) {
    const auto& [placement, entry] = *at;
    if (!anywhere && (placement.slot != near.slot || placement.side != near.side)) break;
    if (!is_usable(entry.kl.value_or(0)) || !is_usable(entry.estimate())) continue;
    // A trial near the floor says only that the cost is small.
    const double floor = noise_floor(placement.slot);
    const double net = std::max(entry.kl.value_or(0) - floor, floor / 8);
    const double weight =
        std::exp(-std::abs(std::log(entry.estimate() / own_error)) / kPoolingWidth) *
        std::pow(net / (net + floor), 2);
    sum += weight * std::log(net / entry.estimate());
    weights += weight;
  }
  return weights > 0 ? std::optional(std::exp(sum / weights)) : std::nullopt;
}

double Sensitivities::cost(const Placement& placement) const {
  if (!placement.codec.is_lossy()) return 0;
  const Entry& entry = entries.at(placement);
  if (!std::isfinite(entry.estimate() + entry.kl.value_or(0))) return INFINITY;
  if (entry.estimate() == 0) return entry.kl.value_or(0);
  if (const std::optional<double> here = kl_per_error(placement, false))
    return entry.estimate() * *here;
  const auto shared = corrections.find({placement.slot, placement.side});
  return entry.estimate() *
         (shared != corrections.end() ? shared->second : kl_per_error(placement, true).value_or(1));
}

std::optional<double> Sensitivities::predicted_kl(const Plan& plan) const {
  if (!predicts_kl() || plan.keep != keep) return std::nullopt;
  double sum = 0;
  for (const CacheSlot slot : plan.layers.indices()) {
    if (!plan.layers[slot].quantized()) continue;
    if (plan.layers[slot].arithmetic.is_lossy() || plan.layers[slot].has_head_overrides())
      return std::nullopt;
    for (const Side side : kSides) {
      const Placement placement = Placement::of(slot, plan.layers[slot], side);
      if (placement.codec.is_lossy() && !entries.contains(placement)) return std::nullopt;
      sum += cost(placement);
    }
  }
  return sum;
}

std::vector<std::pair<CacheSlot, Side>> Sensitivities::ranking() const {
  // Keys and values have different codecs, so like is matched with like by width.
  std::map<int, std::vector<double>> by_width;
  std::map<Placement, double> log_costs;
  for (const auto& [placement, entry] : entries) {
    const double own = cost(placement);
    if (own > 0) log_costs[placement] = std::log(own);
    if (is_usable(own)) by_width[placement.codec.bits].push_back(std::log(own));
  }
  std::map<std::pair<CacheSlot, Side>, std::vector<double>> excess;
  for (const auto& [placement, log_cost] : log_costs) {
    excess[{placement.slot, placement.side}].push_back(
        std::isinf(log_cost) ? log_cost : log_cost - mean_of(by_width[placement.codec.bits]));
  }
  std::vector<std::pair<CacheSlot, Side>> places;
  places.reserve(excess.size());
  for (const auto& [place, figures] : excess) places.push_back(place);
  std::ranges::stable_sort(places, std::greater(),
                           [&](const auto& place) { return mean_of(excess[place]); });
  return places;
}

}  // namespace kvlens
