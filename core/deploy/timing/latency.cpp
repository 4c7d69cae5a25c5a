#include "core/deploy/timing/latency.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/deploy/cost/pass_cost.h"

namespace kvlens {
namespace {

constexpr double kSecondsPerTiming = 0.02;
/// Longer runs would keep people waiting, and Cancel with them.
constexpr double kLongestRunSeconds = 0.3;

/// Roughly what a prefilled token costs, as a share of a decoded one.
constexpr double kPrefillShare = 0.25;

template <typename Number>
std::vector<Number> doubling(Number first, Number last) {
  std::vector<Number> numbers{first};
  while (numbers.back() < last) numbers.push_back(2 * numbers.back());
  return numbers;
}

std::string slowness() { return fmt::format("one run would take over {} s", kLongestRunSeconds); }

/// A shared cache is attended over by each of its layers.
void time_operations(SyntheticLayer& layer, const LayerShape& shape, Workload workload,
                     LayerLatency& latency) {
  const auto readers = static_cast<double>(shape.readers.size());
  const auto time = [&](Operation operation) {
    const std::optional<Timing> once = layer.time(operation);
    if (once)
      latency.by_operation[static_cast<size_t>(operation)] =
          *once * (runs_attention(operation) ? 1 + readers : 1);
    return once;
  };
  time(Operation::encode);
  time(Operation::decode);
  const double attend_seconds = time(Operation::attend).value().median;
  latency.fused = layer.is_fused();
  if (!time(Operation::append)) {
    latency.gap = "a codec that scales over groups of tokens cannot append";
  } else if (attend_seconds / workload.batch * kPrefillTokens * kPrefillShare >
             kLongestRunSeconds) {
    latency.gap = slowness();
  } else {
    time(Operation::prefill);
  }
}

}  // namespace

std::vector<int64_t> LatencyRequest::contexts_on(Device device) {
  return device == Device::cuda ? doubling<int64_t>(1024, 131072) : doubling<int64_t>(256, 16384);
}

std::vector<int> LatencyRequest::batches_on(Device device) {
  return doubling(1, device == Device::cuda ? 128 : 16);
}

LatencyRequest LatencyRequest::usual_on(Device device) {
  return {device == Device::cuda ? Workload{8, 32768} : Workload{1, 2048}};
}

std::vector<Workload> LatencyRequest::curve_on(Device device) const {
  std::vector<Workload> curve;
  if (along == Along::context) {
    for (const int64_t tokens : contexts_on(device)) curve.push_back({workload.batch, tokens});
  } else {
    for (const int batch : batches_on(device)) curve.push_back({batch, workload.tokens});
  }
  return curve;
}

std::optional<Timing> PlanLatency::total(Operation operation) const {
  Timing sum;
  for (const LayerLatency& layer : layers) {
    const std::optional<Timing>& timing = layer[operation];
    if (!timing) return std::nullopt;
    sum += *timing;
  }
  return sum;
}

LatencyMeter::Kind LatencyMeter::kind_of(const LayerPlan& layer, Keep keep) {
  const LayerShape& shape = layer.shape;
  std::map<BySide<Codec>, int> codecs;
  for (const HeadGroup& group : layer.head_groups())
    codecs[group.plan.codecs_in_use()] += static_cast<int>(group.heads.size());
  return {codecs,
          shape.heads,
          shape.dim,
          shape.attention.window,
          shape.attention.cap > 0,
          shape.mla.has_value(),
          shape.readers.size(),
          shape.sparse.has_value(),
          layer.is_coded() ? keep : Keep()};
}

LatencyMeter::LatencyMeter(std::shared_ptr<Backend> backend)
    : backend_(std::move(backend)),
      device_(backend_->device()),
      device_name_(backend_->device_name()) {}

LatencyMeter::LatencyMeter(std::shared_ptr<Backend> backend, const Latency& saved,
                           std::span<const Plan> plans)
    : backend_(backend && saved.device == Device::cuda &&
                       backend->device_name() == saved.device_name
                   ? std::move(backend)
                   : nullptr),
      device_(saved.device),
      device_name_(saved.device_name),
      copy_(saved.copy) {
  const auto learn = [&](const Plan& plan, const PlanLatency& times) {
    for (const CacheSlot slot : plan.layers.indices())
      known_[{kind_of(plan.layers[slot], plan.keep), saved.request.workload}] = times.layers[slot];
    for (size_t i = 0; i < saved.curve.size(); ++i)
      known_[{kind_of(plan.layers[times.typical_slot], plan.keep), saved.curve[i]}] =
          times.curve[i];
  };
  learn(all_ignored(plans.front()), saved.unquantized);
  for (size_t i = 0; i < plans.size(); ++i) learn(plans[i], saved.plans[i]);
}

Latency LatencyMeter::measure(std::span<const Plan> plans, LatencyRequest request,
                              const Progress& progress) {
  const auto step = [&](int64_t done) {
    return progress.within("Timing the kernels", done, std::ssize(plans) + 1);
  };
  step(0).step({});
  if (!copy_) copy_ = Stopwatch{*backend_, kSecondsPerTiming, progress.stop}.time_copy();
  Latency latency{request, request.curve_on(device_), *copy_, {}, {}, device_, device_name_};
  latency.unquantized = measure(all_ignored(plans.front()), latency, step(0));
  for (const Plan& plan : plans)
    latency.plans.push_back(measure(plan, latency, step(std::ssize(latency.plans) + 1)));
  return latency;
}

PlanLatency LatencyMeter::measure(const Plan& plan, const Latency& latency,
                                  const Progress& progress) {
  std::map<Kind, int> counts;
  for (const LayerPlan& layer : plan.layers) ++counts[kind_of(layer, plan.keep)];
  // Where layers alternate, one with no window shows what the length costs.
  const auto typical = std::ranges::max_element(plan.layers, {}, [&](const LayerPlan& layer) {
    return std::tuple(layer.is_coded(), layer.shape.attention.window == 0,
                      counts[kind_of(layer, plan.keep)]);
  });
  PlanLatency result{plan.layers.index_at(typical), {}, {}};
  for (const Workload workload : latency.curve)
    result.curve.push_back(timed(*typical, plan.keep, workload, progress));
  for (const LayerPlan& layer : plan.layers)
    result.layers.push_back(timed(layer, plan.keep, latency.request.workload, progress));
  return result;
}

std::optional<std::string> LatencyMeter::why_untimeable(const LayerPlan& layer, Keep keep,
                                                        Workload workload,
                                                        const Progress& progress) {
  if (!can_time()) return "they were not saved in the study";
  if (layer.shape.sparse) return "KV Lens has no kernels for sparse attention";
  const int64_t bytes = SyntheticLayer::bytes_for(layer.shape, workload);
  if (bytes > backend_->memory_at_hand() / 4 * 3) return "there is not enough free memory";
  const Workload least{1, LatencyRequest::contexts_on(backend_->device()).front()};
  if (workload <= least) return std::nullopt;

  // The largest workload that has been timed foretells this one.
  std::pair basis{SyntheticLayer::bytes_for(layer.shape, least),
                  &timed(layer, keep, least, progress)};
  for (const auto& [key, latency] : known_) {
    const int64_t size = SyntheticLayer::bytes_for(layer.shape, key.second);
    if (key.first == kind_of(layer, keep) && latency[Operation::encode] && size > basis.first)
      basis = {size, &latency};
  }
  const double growth = static_cast<double>(bytes) / static_cast<double>(basis.first);
  constexpr std::array kGrowing{Operation::encode, Operation::decode, Operation::attend};
  const bool is_slow = std::ranges::any_of(kGrowing, [&](Operation operation) {
    const std::optional<Timing>& timing = (*basis.second)[operation];
    return timing && timing->median * growth > kLongestRunSeconds;
  });
  if (!is_slow) return std::nullopt;
  return slowness();
}

LayerLatency LatencyMeter::timed_by_group(const LayerPlan& layer, Keep keep, Workload workload,
                                          const Progress& progress) {
  LayerLatency sum{.fused = true};
  sum.by_operation.fill(Timing());
  for (const HeadGroup& group : layer.head_groups()) {
    const LayerLatency& own = timed(group.alone(), keep, workload, progress);
    if (!own.gap.empty()) sum.gap = own.gap;
    sum.fused &= own.fused;
    for (size_t i = 0; i < own.by_operation.size(); ++i) {
      std::optional<Timing>& total = sum.by_operation[i];
      const std::optional<Timing>& part = own.by_operation[i];
      total = total && part ? std::optional(*total += *part) : std::nullopt;
    }
  }
  return sum;
}

const LayerLatency& LatencyMeter::timed(const LayerPlan& layer, Keep keep, Workload workload,
                                        const Progress& progress) {
  const Kind kind = kind_of(layer, keep);
  if (const auto found = known_.find({kind, workload}); found != known_.end()) return found->second;
  if (layer.is_coded() && layer.has_head_overrides())
    return known_[{kind, workload}] = timed_by_group(layer, keep, workload, progress);
  LayerLatency latency{.gap = why_untimeable(layer, keep, workload, progress).value_or("")};
  progress.step({});
  try {
    if (latency.gap.empty()) {
      if (!codecs_.contains(kind))
        codecs_[kind] = synthetic_codecs({layer.shape, layer.codecs_in_use()});
      SyntheticLayer synthetic({*backend_, kSecondsPerTiming, progress.stop}, layer.shape,
                               codecs_[kind], keep, workload);
      time_operations(synthetic, layer.shape, workload, latency);
      if (const GpuProfile* gpu = profile_of_device(backend_->device_name());
          gpu != nullptr && gpu->has_rates() && latency.fused) {
        const LayerPlan plain{layer.shape, layer.codecs_in_use()};
        latency.estimate =
            cost_of(plain, keep, {workload.batch, workload.tokens}, *gpu).attention.seconds();
      }
    }
  } catch (const InputError& unsupported) {
    latency.gap = unsupported.what();
  }
  return known_[{kind, workload}] = latency;
}

}  // namespace kvlens
