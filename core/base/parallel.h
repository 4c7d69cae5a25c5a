#pragma once

#include <cstdint>

namespace kvlens {

/// Calls `task(i)` for each i below `count`, on all cores. `task` must not throw.
template <typename Task>
void parallel_for(int64_t count, const Task& task) {
#pragma omp parallel for schedule(dynamic) if (count > 1)
  for (int64_t i = 0; i < count; ++i) task(i);
}

/// How many threads `parallel_for` uses.
inline int thread_count() {
  int count = 0;
#pragma omp parallel reduction(+ : count)
  ++count;
  return count;
}

}  // namespace kvlens
