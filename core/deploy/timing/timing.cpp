#include "core/deploy/timing/timing.h"

#include <algorithm>
#include <cmath>

#include "core/deploy/timing/synthetic_layer.h"

namespace kvlens {
namespace {

constexpr size_t kFewestRuns = 5;
constexpr size_t kMostRuns = 31;
constexpr int kMostAttempts = 3;

}  // namespace

Timing& Timing::operator+=(const Timing& other) {
  return *this = {low + other.low, median + other.median, high + other.high, bytes + other.bytes};
}

Timing Timing::operator*(double factor) const {
  return {low * factor, median * factor, high * factor,
          std::llround(static_cast<double>(bytes) * factor)};
}

Timing quartiles(std::vector<double> seconds, int64_t bytes) {
  std::ranges::sort(seconds);
  const size_t last = seconds.size() - 1;
  return {seconds[last / 4], (seconds[last / 2] + seconds[last - last / 2]) / 2,
          seconds[last - last / 4], bytes};
}

Timing steadiest_timing(const std::function<double()>& run, double budget_seconds, int64_t bytes) {
  std::optional<Timing> steadiest;
  for (int attempt = 0; attempt < kMostAttempts && (!steadiest || steadiest->is_noisy());
       ++attempt) {
    std::vector<double> seconds;
    double left = budget_seconds;
    while (seconds.size() < kFewestRuns || (seconds.size() < kMostRuns && left > 0)) {
      seconds.push_back(run());
      left -= seconds.back();
    }
    const Timing timing = quartiles(std::move(seconds), bytes);
    if (!steadiest || timing.spread() < steadiest->spread()) steadiest = timing;
  }
  return *steadiest;
}

Timing Stopwatch::time(int64_t bytes, Traffic traffic, const std::function<void()>& work) const {
  backend.time(work, traffic);
  const auto run = [&] {
    if (stop.stop_requested()) throw Cancelled();
    return backend.time(work, traffic);
  };
  return steadiest_timing(run, budget_seconds, bytes);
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
