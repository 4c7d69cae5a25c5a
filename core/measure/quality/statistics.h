#pragma once

#include <cstdint>
#include <span>
#include <vector>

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
/// The same for a series that is documents of these sizes, which it resamples. A few documents say
/// too little of their spread, so the interval then holds that of the blocks too.
Interval bootstrap_interval(std::span<const double> series, std::span<const int64_t> sizes);

/// McNemar's exact two-sided test: how likely two equally good sides are to split at least this
/// unevenly the paired trials that only one of them passes.
double mcnemar_p(int64_t only_first, int64_t only_second);

/// Two plans on the same trials.
struct PairedCounts {
  int64_t only_first = 0;
  int64_t only_second = 0;
  double p = 1;  ///< McNemar's
};
PairedCounts paired_counts(const std::vector<bool>& first, const std::vector<bool>& second);

}  // namespace kvlens
