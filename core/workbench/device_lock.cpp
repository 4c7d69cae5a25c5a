#include "core/workbench/device_lock.h"

#include <memory>
#include <utility>

namespace kvlens {
namespace {

template <typename Action>
std::shared_ptr<void> on_exit(Action action) {
  return {nullptr, [action](void*) { action(); }};
}

}  // namespace

void DeviceLock::run(DeviceUse use, const Progress& progress, const Work& work) {
  switch (use) {
    case DeviceUse::none: return work(progress);
    case DeviceUse::shared: return run_shared(progress, work);
    case DeviceUse::exclusive: return run_exclusive(progress, work);
  }
}

void DeviceLock::add(int& counter, int change) {
  const std::scoped_lock lock(mutex_);
  counter += change;
  changed_.notify_all();
}

void DeviceLock::enter(int& counter, const std::stop_token& stop,
                       const std::function<bool()>& is_free) {
  std::unique_lock lock(mutex_);
  if (!changed_.wait(lock, stop, is_free)) throw Cancelled();
  ++counter;
}

void DeviceLock::run_shared(const Progress& progress, const Work& work) {
  std::shared_ptr<void> turn;
  const auto take_turn = [&] {
    turn.reset();
    enter(sharing_, progress.stop, [this] { return timings_ == 0; });
    turn = on_exit([this] { add(sharing_, -1); });
  };
  take_turn();
  work({[&](const std::string& stage, int64_t done, int64_t total) {
          take_turn();
          progress.step(stage, done, total);
        },
        progress.stop});
}

void DeviceLock::run_exclusive(const Progress& progress, const Work& work) {
  add(timings_, 1);
  const auto waiting = on_exit([this] { add(timings_, -1); });
  progress.step("Waiting for the device");
  enter(timings_running_, progress.stop, [this] { return sharing_ + timings_running_ == 0; });
  const auto running = on_exit([this] { add(timings_running_, -1); });
  work(progress);
}

}  // namespace kvlens
