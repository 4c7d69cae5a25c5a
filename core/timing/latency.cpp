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

PlanLatency measure_latency(Analyzer& analyzer, const Plan& plan, KnownTimings& known,
                            const Progress& progress) {
  PlanLatency latency{std::vector<std::optional<CodecTiming>>(plan.layers.size())};
  for (size_t layer = 0; layer < plan.layers.size(); ++layer) {
    if (plan.layers[layer].ignored || !plan.layers[layer].has_codec()) continue;
    const BySide<Codec>& codecs = plan.layers[layer].codecs;
    if (!known.contains({layer, codecs})) {
      progress.step("Timing the codecs", static_cast<int64_t>(layer), std::ssize(plan.layers));
      FittedCodecs fitted;
      for (const Side side : kSides) {
        if (codecs[side].is_lossy())
          fitted[side] = analyzer.fitted(layer, plan.layers[layer], side);
      }
      known[{layer, codecs}] =
          time_codecs(analyzer.backend(), fitted, analyzer.resident(layer).cache, kSecondsPerLayer);
    }
    latency.layers[layer] = known.at({layer, codecs});
  }
  return latency;
}

}  // namespace kvlens
