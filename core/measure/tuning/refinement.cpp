#include "core/measure/tuning/refinement.h"

#include <algorithm>
#include <cmath>

namespace kvlens {
namespace {

constexpr size_t kRivalOptionSets = 4;
constexpr size_t kRunnersUp = 3;
constexpr int kMostStepsOneWay = 2;
// The search for a limit of KL ends after this many plans, or at one with this share of the limit.
constexpr int kMostSteps = 8;
constexpr double kNearEnough = 0.9;

struct Step {
  double CostBias::*along;
  double size;
  const char* origin;
};
constexpr auto kSteps =
    std::to_array<Step>({{&CostBias::keys, 0.75, "more weight on the keys"},
                         {&CostBias::keys, -0.75, "more weight on the values"},
                         {&CostBias::depth, 1.5, "more weight on late layers"},
                         {&CostBias::depth, -1.5, "more weight on early layers"},
                         {&CostBias::contrast, -0.3, "less trust in the trials"},
                         {&CostBias::contrast, 0.3, "more trust in the trials"}});

/// The smallest point of at most this cost, or else the largest.
Frontier::const_iterator smallest_costing(const Frontier& frontier, double cost) {
  return std::ranges::partition_point(
      frontier.begin(), frontier.end() - 1,
      [=](const FrontierPoint& point) { return point.cost > cost; });
}

}  // namespace

Refiner::Refiner(PlanSizes& sizes, const Sensitivities& known, Evaluator& judge, size_t most_plans,
                 const Progress& progress)
    : sizes_(sizes),
      space_(sizes.space()),
      known_(known),
      judge_(judge),
      most_plans_(most_plans),
      progress_(progress) {
  for (const Placement& placement : space_.placements()) costs_[placement] = known.cost(placement);
}

CostOf Refiner::biased(CostBias bias) const {
  return [this, bias](const Placement& placement) {
    const double cost = placement.codec.is_lossy() ? costs_.at(placement) : 0;
    if (cost == 0 || std::isinf(cost)) return cost;
    const double error = known_.entries.at(placement).estimate();
    const double depth = static_cast<double>(to_int(space_.shape().index_of(placement.slot))) /
                         space_.shape().layer_count;
    return cost * std::exp2((placement.side == Side::key ? bias.keys : 0) + bias.depth * depth) *
           (error > 0 ? std::pow(cost / error, bias.contrast) : 1);
  };
}

const Quality& Refiner::measure(const Assignment& assignment, const std::string& origin) {
  if (const auto found = measured_.find(assignment); found != measured_.end())
    return *found->second;
  const Preset preset = space_.preset(assignment);
  const SharedQuality quality =
      judge_.evaluate(space_.served(preset),
                      progress_.within("Refining the plan", std::ssize(history_),
                                       std::max<int64_t>(static_cast<int64_t>(std::min<size_t>(
                                                             kExpectedRefinements, most_plans_)),
                                                         std::ssize(history_) + 1)));
  history_.push_back({preset, quality, origin});
  return *(measured_[assignment] = quality);
}

Assignment Refiner::best_within(int64_t bytes) {
  Frontier rivals;
  for (size_t option_set = 0; option_set < space_.option_sets().size(); ++option_set) {
    const Frontier frontier = frontier_of(sizes_, option_set, biased({}));
    if (const FrontierPoint* point = kvlens::best_within(frontier, bytes)) rivals.push_back(*point);
  }
  std::ranges::stable_sort(rivals, {}, &FrontierPoint::cost);
  Assignment best = rivals.front().assignment;
  const Quality* to_beat = &measure(best, "the least predicted KL");
  for (size_t i = 1; i < std::min(rivals.size(), kRivalOptionSets); ++i) {
    const Quality& rival = measure(rivals[i].assignment, "another of the engine's settings");
    if (rival.kl_mean >= to_beat->kl_mean) continue;
    best = rivals[i].assignment;
    to_beat = &rival;
  }

  // Plans that are nearly alike differ mostly by the luck of their roundings, and to follow that
  // would lead away from the best.
  const auto wins = [&](const Assignment& assignment, const std::string& origin) {
    if (history_.size() >= most_plans_) return false;
    const Quality& quality = measure(assignment, origin);
    if (!is_surely_better(quality, *to_beat)) return false;
    best = assignment;
    to_beat = &quality;
    return true;
  };
  const size_t before = history_.size();
  for (const Step& step : kSteps) {
    for (int taken = 0; taken < kMostStepsOneWay; ++taken) {
      CostBias next = bias_;
      next.*step.along += step.size;
      const Frontier frontier = frontier_of(sizes_, best.option_set, biased(next));
      if (!wins(kvlens::best_within(frontier, bytes)->assignment, step.origin)) break;
      bias_ = next;
    }
  }
  // A short skip list hardly moves with any bias.
  if (history_.size() < std::min(before + kRunnersUp, most_plans_)) {
    for (const FrontierPoint& other : runners_up(best, bytes))
      wins(other.assignment, "the next best in one layer");
  }
  return best;
}

Frontier Refiner::runners_up(const Assignment& best, int64_t bytes) const {
  const CostOf cost = biased(bias_);
  Frontier others;
  for (const CacheSlot slot : best.options.indices()) {
    progress_.step("Refining the plan");
    const Placement barred = space_.placement(slot, space_.codecs(best, slot), Side::key);
    const Frontier frontier = frontier_of(sizes_, best.option_set, [&](const Placement& placement) {
      return placement == barred ? INFINITY : cost(placement);
    });
    const FrontierPoint* other = kvlens::best_within(frontier, bytes);
    if (other != nullptr &&
        std::ranges::count(others, other->assignment, &FrontierPoint::assignment) == 0)
      others.push_back(*other);
  }
  std::ranges::stable_sort(others, {}, &FrontierPoint::cost);
  others.resize(std::min(others.size(), kRunnersUp));
  return others;
}

Assignment Refiner::smallest_under(double kl_limit, Evaluator& last_judge) {
  best_within(smallest_costing(frontier_of(sizes_, biased({})), kl_limit)->bytes);  // for its bias
  const Frontier frontier = frontier_of(sizes_, biased(bias_));
  const auto highest_kl = [&](const Assignment& assignment) {
    const Quality& quality = measure(assignment, "nearer to the limit");
    if (quality.kl_interval.high > kl_limit) return quality.kl_interval.high;
    return std::max(
        quality.kl_interval.high,
        last_judge.evaluate(quality.plan, progress_.renamed("Measuring the tuned plan"))
            ->kl_interval.high);
  };

  // The points before `open` have failed, and `passing` is the smallest that has passed.
  auto open = frontier.begin();
  auto passing = frontier.end();
  auto next = smallest_costing(frontier, kl_limit);
  for (int step = 0; open < passing && (step < kMostSteps || passing == frontier.end()); ++step) {
    const auto at = next >= open && next < passing ? next : open + (passing - open) / 2;
    const double kl = highest_kl(at->assignment);
    if (kl <= kl_limit) {
      passing = at;
      if (kl >= kNearEnough * kl_limit) break;
    } else {
      open = at + 1;
    }
    if (kl > 0)
      next = smallest_costing(frontier, at->cost * std::sqrt(kNearEnough) * kl_limit / kl);
  }
  return (passing == frontier.end() ? frontier.back() : *passing).assignment;
}

}  // namespace kvlens
