// How advice chooses among measured plans.

#include <algorithm>
#include <cmath>

#include "core/measure/advice/advice.h"

namespace kvlens {
namespace {

/// A near miss is at most this far from the goal...
constexpr double kNearShare = 0.15;
/// ...and has at most this share of the KL, or this multiple of the capacity.
constexpr double kFarLessKl = 0.5;
constexpr double kFarMoreCapacity = 1.25;
/// A tuned plan is harder to pass on than a stock one, so it must gain this much.
constexpr double kWorthTuning = 1.1;
/// A runner-up differs by at least this factor, if any plan does.
constexpr double kClearly = 1.2;

using Filter = std::function<bool(const Candidate&)>;
using Badness = std::function<double(const Candidate&)>;

/// The earliest of those that cost least.
std::optional<size_t> best_of(const Advice& advice, const Filter& test, const Badness& cost) {
  std::optional<size_t> best;
  for (size_t i = 0; i < advice.candidates.size(); ++i) {
    const Candidate& own = advice.candidates[i];
    if (own.is_served && std::isfinite(own.kl()) && test(own) &&
        (!best || cost(own) < cost(advice.candidates[*best])))
      best = i;
  }
  return best;
}

double tokens_of(const Candidate& candidate) {
  return static_cast<double>(candidate.capacity.tokens);
}

/// The most capacity costs least; and of two with the same, the one with less KL.
double lack_of_room(const Candidate& own) { return own.kl() / (1 + own.kl()) - tokens_of(own); }

bool is_within_kl(const Advice& advice, const Candidate& candidate, double slack = 1) {
  const std::optional<double>& limit = advice.question.goal.max_kl;
  return !limit || (candidate.quality && candidate.quality->kl_interval.high <= slack * *limit);
}

std::optional<size_t> runner_up_to(const Candidate& best, const Advice& advice,
                                   const Badness& cost) {
  const auto is_other = [&](const Candidate& own) {
    return &own != &best && advice.meets_goal(own);
  };
  if (advice.question.goal.seeks_most) return best_of(advice, is_other, cost);
  const auto is_more_exact = [&](const Candidate& own) {
    return is_other(own) && kClearly * own.kl() < best.kl();
  };
  const auto is_faster = [&](const Candidate& own) {
    return is_other(own) &&
           kClearly * own.decode_step.value_or(INFINITY) < best.decode_step.value_or(0);
  };
  for (const Filter& filter : {Filter(is_more_exact), Filter(is_faster)}) {
    if (const std::optional<size_t> found = best_of(advice, filter, cost)) return found;
  }
  return best_of(advice, is_other, cost);
}

std::optional<size_t> near_miss_of(const Candidate& best, const Advice& advice,
                                   const Badness& cost) {
  return best_of(
      advice,
      [&](const Candidate& own) {
        if (advice.meets_goal(own)) return false;
        if (advice.question.goal.seeks_most) {
          return advice.has_room(own) && is_within_kl(advice, own, 1 + kNearShare) &&
                 tokens_of(own) >= kFarMoreCapacity * tokens_of(best);
        }
        return is_within_kl(advice, own) && own.kl() < kFarLessKl * best.kl() &&
               tokens_of(own) >= (1 - kNearShare) * static_cast<double>(advice.needed_tokens);
      },
      cost);
}

}  // namespace

bool Advice::has_room(const Candidate& candidate) const {
  return candidate.capacity.sequences >= needed_sequences &&
         candidate.capacity.tokens >= needed_tokens;
}

bool Advice::meets_goal(const Candidate& candidate) const {
  return candidate.is_served && has_room(candidate) && is_within_kl(*this, candidate) &&
         !std::isinf(candidate.kl());
}

bool Advice::plugin_gains() const {
  if (!plugin || !meets_goal(*plugin)) return false;
  if (!recommended) return true;
  const Candidate& best = candidates[*recommended];
  return question.goal.seeks_most ? tokens_of(*plugin) >= kWorthTuning * tokens_of(best)
                                  : kClearly * plugin->kl() < best.kl();
}

void Advice::decide() {
  double slowest = 0;
  for (const Candidate& own : candidates) slowest = std::max(slowest, own.decode_step.value_or(0));
  // KL × time, so a plan that decodes half as fast must lose half as much. One with no timings
  // counts as the slowest.
  const Badness cost = [&](const Candidate& own) {
    if (question.goal.seeks_most) return lack_of_room(own);
    return own.kl() * own.decode_step.value_or(slowest > 0 ? slowest : 1) *
           (own.kind == Candidate::Kind::tuned ? kWorthTuning : 1);
  };
  const Filter meets = [&](const Candidate& own) { return meets_goal(own); };
  recommended = best_of(
      *this, [&](const Candidate& own) { return meets(own) && !own.needs_build; }, cost);
  if (!recommended) recommended = best_of(*this, meets, cost);
  runner_up = near_miss = nearest = std::nullopt;
  if (recommended) {
    runner_up = runner_up_to(candidates[*recommended], *this, cost);
    near_miss = near_miss_of(candidates[*recommended], *this, cost);
    return;
  }
  // The least KL that has the room; or else the most room, within the limit on KL if that can be.
  nearest = best_of(
      *this, [&](const Candidate& own) { return has_room(own); }, &Candidate::kl);
  if (!nearest)
    nearest = best_of(
        *this, [&](const Candidate& own) { return is_within_kl(*this, own); }, lack_of_room);
  if (!nearest)
    nearest = best_of(
        *this, [](const Candidate&) { return true; }, lack_of_room);
}

}  // namespace kvlens
