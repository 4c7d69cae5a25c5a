#include "core/timing/timing.h"

#include <algorithm>

namespace kvlens {
namespace {

constexpr size_t kFewestRuns = 5;
constexpr size_t kMostRuns = 31;

}  // namespace

Timing quartiles(std::vector<double> seconds, int64_t bytes) {
  std::ranges::sort(seconds);
  const size_t last = seconds.size() - 1;
  return {seconds[last / 4], (seconds[last / 2] + seconds[last - last / 2]) / 2,
          seconds[last - last / 4], bytes};
}

Timing time_repeatedly(Backend& backend, int64_t bytes, double budget_seconds,
                       const std::function<void()>& work) {
  backend.time(work);
  std::vector<double> seconds;
  while (seconds.size() < kFewestRuns || (seconds.size() < kMostRuns && budget_seconds > 0)) {
    seconds.push_back(backend.time(work));
    budget_seconds -= seconds.back();
  }
  return quartiles(std::move(seconds), bytes);
}

CodecTiming time_codecs(Backend& backend, const FittedCodecs& codecs, const BySide<Tensor>& cache,
                        double budget_seconds) {
  struct Work {
    FittedCodec codec;
    Tensor plain;
    Tensor packed;
    Tensor decoded;
  };
  std::vector<Work> sides;
  int64_t bytes = 0;
  for (const Side side : kSides) {
    const std::optional<FittedCodec>& codec = codecs[side];
    if (!codec) continue;
    const Tensor& plain = cache[side];
    sides.push_back({*codec, plain, backend.encoded(*codec, plain),
                     backend.allocate(plain.dtype, plain.extent)});
    bytes += static_cast<int64_t>(plain.bytes() + sides.back().packed.bytes());
  }
  return {time_repeatedly(backend, bytes, budget_seconds / 2,
                          [&] {
                            for (const Work& work : sides)
                              backend.encode(work.codec, work.plain, work.packed);
                          }),
          time_repeatedly(backend, bytes, budget_seconds / 2, [&] {
            for (const Work& work : sides) backend.decode(work.codec, work.packed, work.decoded);
          })};
}

}  // namespace kvlens
