#pragma once

// Errors do not simply add up, so the plans near the predicted best are measured as wholes.

#include "core/measure/quality/evaluator.h"
#include "core/measure/tuning/frontier.h"
#include "core/measure/tuning/sensitivities.h"

namespace kvlens {

/// About how many plans a refinement measures.
constexpr int kExpectedRefinements = 10;

/// Ways in which errors tend not to add up. Each scales some costs against the others.
struct CostBias {
  double keys = 0;      ///< their costs double with each unit
  double depth = 0;     ///< so do the last layer's, against the first's
  double contrast = 0;  ///< a further power of the trials' correction
};

class Refiner {
 public:
  /// All arguments must outlive it. It tries no variant once it has measured `most_plans`.
  Refiner(PlanSizes& sizes, const Sensitivities& known, Evaluator& judge, size_t most_plans,
          const Progress& progress);

  /// The best plan of at most this size. There must be one.
  Assignment best_within(int64_t bytes);
  /// The smallest plan whose KL stays under the limit, even at the upper end of its interval, for
  /// both this one's judge and `last_judge`. Else the largest that there is.
  Assignment smallest_under(double kl_limit, Evaluator& last_judge);

  /// Each plan that was measured, in turn.
  const std::vector<MeasuredPlan>& history() const { return history_; }

 private:
  CostOf biased(CostBias bias) const;
  /// The best few that differ from `best` in some layer's keys.
  Frontier runners_up(const Assignment& best, int64_t bytes) const;
  const Quality& measure(const Assignment& assignment, const std::string& origin);

  PlanSizes& sizes_;
  const SearchSpace& space_;
  const Sensitivities& known_;
  Evaluator& judge_;
  size_t most_plans_;
  const Progress& progress_;
  std::map<Placement, double> costs_;
  CostBias bias_;  // the best so far
  std::map<Assignment, SharedQuality> measured_;
  std::vector<MeasuredPlan> history_;
};

}  // namespace kvlens
