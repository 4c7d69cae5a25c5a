#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>

#include "core/base/progress.h"

namespace kvlens {

enum class DeviceUse { none, shared, exclusive };

/// Gives timings the device to themselves. Other work pauses at its next report of progress, so a
/// timing need not wait for a long search to end.
class DeviceLock {
 public:
  using Work = std::function<void(const Progress&)>;

  /// `work` must report through the progress that it is given, and must not call this again.
  /// Throws `Cancelled` if a stop is requested during a wait.
  void run(DeviceUse use, const Progress& progress, const Work& work);

 private:
  void run_shared(const Progress& progress, const Work& work);
  void run_exclusive(const Progress& progress, const Work& work);
  void add(int& counter, int change);
  /// Waits until `is_free`, and then adds one to `counter`.
  void enter(int& counter, const std::stop_token& stop, const std::function<bool()>& is_free);

  std::mutex mutex_;
  std::condition_variable_any changed_;
  int sharing_ = 0;  // shared work that is not paused
  int timings_ = 0;  // waiting or running
  int timings_running_ = 0;
};

}  // namespace kvlens
