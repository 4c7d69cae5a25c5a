#include "core/deploy/timing/timing.h"

#include <algorithm>

#include "core/deploy/timing/synthetic_layer.h"

namespace kvlens {
namespace {

constexpr size_t kFewestRuns = 5;
constexpr size_t kMostRuns = 31;

}  // namespace

Timing& Timing::operator+=(const Timing& other) {
  return *this = {low + other.low, median + other.median, high + other.high, bytes + other.bytes};
}

Timing quartiles(std::vector<double> seconds, int64_t bytes) {
  std::ranges::sort(seconds);
  const size_t last = seconds.size() - 1;
  return {seconds[last / 4], (seconds[last / 2] + seconds[last - last / 2]) / 2,
          seconds[last - last / 4], bytes};
}

Timing Stopwatch::time(int64_t bytes, Traffic traffic, const std::function<void()>& work) const {
  backend.time(work, traffic);
  std::vector<double> seconds;
  double left = budget_seconds;
  while (seconds.size() < kFewestRuns || (seconds.size() < kMostRuns && left > 0)) {
    if (stop.stop_requested()) throw Cancelled();
    seconds.push_back(backend.time(work, traffic));
    left -= seconds.back();
  }
  return quartiles(std::move(seconds), bytes);
}

Timing Stopwatch::time_copy() const {
  const int64_t wanted = int64_t{backend.device() == Device::cuda ? 2048 : 128} << 20;
  const int64_t bytes = std::min(wanted, backend.memory_at_hand() / 4);
  const Tensor from = synthetic_tensor(backend, {1, 1, bytes / size_of(DType::bfloat16)});
  const Tensor to = backend.allocate(from.dtype, from.extent);
  return time(2 * static_cast<int64_t>(from.bytes()), Traffic::writes,
              [&] { backend.copy(from, to); });
}

}  // namespace kvlens
