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
  Timing& operator+=(const Timing& other);
};

Timing quartiles(std::vector<double> seconds, int64_t bytes);

/// Warms up, then repeats work 31 times, or at least 5 times once `budget_seconds` are spent.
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
