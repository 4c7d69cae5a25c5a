#pragma once

#include <cstdint>

#include "core/base/parallel_stop.h"
#include "core/base/progress.h"

namespace kvlens {

/// Calls `task(i)` for each i below `count`, on all cores. `task` must not throw. If `stop` is
/// requested, it leaves out the rest and throws `Cancelled`.
template <typename Task>
void parallel_for(int64_t count, const Task& task, const std::stop_token& stop = parallel_stop) {
#pragma omp parallel for schedule(dynamic) if (count > 1)
  for (int64_t i = 0; i < count; ++i) {
    if (!stop.stop_requested()) task(i);
  }
  if (stop.stop_requested()) throw Cancelled();
}

/// How many threads `parallel_for` uses.
inline int thread_count() {
  int count = 0;
#pragma omp parallel reduction(+ : count)
  ++count;
  return count;
}

}  // namespace kvlens
