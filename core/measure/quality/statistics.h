#pragma once

#include <cstdint>
#include <span>

namespace kvlens {

struct Interval {
  double low = 0;
  double high = 0;
};

double mean_of(std::span<const double> values);
/// Interpolates between the two nearest values.
double quantile(std::span<const double> values, double share);

/// Holds the mean of a series with 95% confidence. Neighbours are alike, so it resamples whole
/// blocks. The same series gives the same interval.
Interval bootstrap_interval(std::span<const double> series);

/// McNemar's exact two-sided test: how likely two equally good sides are to split at least this
/// unevenly the paired trials that only one of them passes.
double mcnemar_p(int64_t only_first, int64_t only_second);

}  // namespace kvlens
