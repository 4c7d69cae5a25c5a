#include "core/timing/latency.h"

namespace kvlens {
namespace {

constexpr double kSecondsPerLayer = 0.02;

void add(Timing& total, const Timing& part) {
  total.low += part.low;
  total.median += part.median;
  total.high += part.high;
  total.bytes += part.bytes;
}

}  // namespace

std::optional<CodecTiming> PlanLatency::total() const {
  CodecTiming sum;
  for (const std::optional<CodecTiming>& layer : layers) {
    if (!layer) continue;
    add(sum.encode, layer->encode);
    add(sum.decode, layer->decode);
  }
  return sum.encode.bytes > 0 ? std::optional(sum) : std::nullopt;
}

PlanLatency measure_latency(Analyzer& analyzer, const Plan& plan, const Progress& progress) {
  PlanLatency latency{std::vector<std::optional<CodecTiming>>(plan.layers.size())};
  for (size_t layer = 0; layer < plan.layers.size(); ++layer) {
    if (!plan.layers[layer].quantized()) continue;
    progress.step("Timing the codecs", static_cast<int64_t>(layer), std::ssize(plan.layers));
    latency.layers[layer] = time_codecs(analyzer.backend(), plan.layers[layer].codecs,
                                        analyzer.resident(layer).cache, kSecondsPerLayer);
  }
  return latency;
}

}  // namespace kvlens
