#include "core/plan/fit/many_fits.h"

#include <utility>

#include "core/base/parallel.h"
#include "core/runtime/backend/cpu/cpu_backend.h"

namespace kvlens {
namespace {

/// A fit holds its samples, and up to three float32 copies of them.
constexpr int64_t kBytesPerFittedValue = 16;

std::vector<Fit> fit_together(std::span<const FitTask> tasks, int threads) {
  std::vector<Fit> fits(tasks.size());
  const auto fit = [&](int64_t i) {
    fits[i] = fit_codec(tasks[i].codec, tasks[i].site, tasks[i].samples);
  };
  if (2 * std::ssize(tasks) <= threads) {
    for (int64_t i = 0; i < std::ssize(tasks); ++i) fit(i);
    return fits;
  }
  std::vector<std::exception_ptr> failures(tasks.size());
  const std::stop_token stop = parallel_stop;
  parallel_for(
      std::ssize(tasks),
      [&](int64_t i) {
        const std::stop_token before = std::exchange(parallel_stop, stop);
        try {
          fit(i);
        } catch (const std::exception&) {
          failures[i] = std::current_exception();
        }
        parallel_stop = before;
      },
      stop);
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
  return fits;
}

}  // namespace

void fit_many(size_t count, const std::function<FitTask(size_t)>& make,
              const std::function<void(size_t, Fit)>& take, const Progress& progress) {
  if (count == 0) return;
  const int threads = thread_count();
  const int64_t room = make_cpu_backend()->memory_at_hand() / 4;
  for (size_t done = 0; done < count;) {
    progress.step("Calibrating", static_cast<int64_t>(done), static_cast<int64_t>(count));
    std::vector<FitTask> tasks;
    for (int64_t bytes = 0;
         done + tasks.size() < count && std::ssize(tasks) < 4 * threads && bytes <= room;) {
      for (const FitSample& sample : tasks.emplace_back(make(done + tasks.size())).samples)
        bytes += kBytesPerFittedValue * sample.cache.extent.elements();
    }
    for (Fit& fit : fit_together(tasks, threads)) take(done++, std::move(fit));
  }
}

}  // namespace kvlens
