#pragma once

#include <functional>
#include <vector>

#include "core/base/progress.h"
#include "core/runtime/backend/backend.h"

namespace kvlens {

/// The quartiles of repeated runs, in seconds.
struct Timing {
  double low = 0;
  double median = 0;
  double high = 0;
  int64_t bytes = 0;  ///< that one run must read plus write

  double gigabytes_per_second() const { return static_cast<double>(bytes) / median / 1e9; }
  /// The interquartile range, as a share of the median.
  double spread() const { return (high - low) / median; }
  /// Such a timing was probably disturbed by other work on the device.
  bool is_noisy() const { return spread() > 0.25; }
  Timing& operator+=(const Timing& other);
  Timing operator*(double factor) const;
};

Timing quartiles(std::vector<double> seconds, int64_t bytes);

/// Calls `run`, which gives its seconds, 31 times, or at least 5 times once the budget is spent. A
/// noisy timing is taken again, twice at most, and the steadiest counts.
Timing steadiest_timing(const std::function<double()>& run, double budget_seconds, int64_t bytes);

/// Warms up, and then takes a `steadiest_timing` on the backend.
struct Stopwatch {
  Backend& backend;
  double budget_seconds;
  std::stop_token stop{};

  /// Throws `Cancelled` between two runs if a stop was requested.
  Timing time(int64_t bytes, Traffic traffic, const std::function<void()>& work) const;
  /// A copy within the device, too large for its caches: the ceiling for all other work.
  Timing time_copy() const;
};

}  // namespace kvlens
