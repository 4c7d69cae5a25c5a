#pragma once

// Gradients miss what one query's error does together with another's. Real trials measure that.

#include <vector>

#include "core/base/model_shape.h"

namespace kvlens {

/// The keys or the values of some consecutive caches, which one trial quantizes together.
struct TrialGroup {
  Side side;
  std::vector<CacheSlot> caches;
};

/// Each side of `bands` about equal runs of the caches, or of each cache if there are fewer.
std::vector<TrialGroup> trial_groups(size_t caches, size_t bands);

struct TrialKl {
  double mean = 0;
  double standard_error = 0;  ///< of that, over the positions
};

/// Of a trial's KL over all scored positions. Those of different windows add up.
struct KlMoments {
  double mean = 0;
  double mean_square = 0;

  TrialKl over(int64_t positions) const;
};

/// What a prediction is to be multiplied by. It is the nearer to 1 the less the trial says, as when
/// it is near the floor, or a few positions make up its mean.
double correction_from(double predicted, TrialKl measured, double noise_floor);

}  // namespace kvlens
