#pragma once

#include <map>
#include <optional>
#include <vector>

#include "core/deploy/timing/synthetic_layer.h"
#include "core/plan/preset/plan.h"

namespace kvlens {

/// One layer's times for one workload. A time that could not be taken is missing.
struct LayerLatency {
  std::array<std::optional<Timing>, kOperations.size()> by_operation{};
  bool fused = false;                ///< whether attention read the cache as it is
  std::optional<double> estimate{};  ///< of that attention, if the device has a profile
  std::string gap{};                 ///< why a time is missing

  const std::optional<Timing>& operator[](Operation operation) const {
    return by_operation[static_cast<size_t>(operation)];
  }
};

/// What to time: one workload in every layer, and a curve through it.
struct LatencyRequest {
  enum class Along { context, batch };

  Workload workload;
  Along along = Along::context;

  /// The lengths and batches that suit a device, and where to start.
  static std::vector<int64_t> contexts_on(Device device);
  static std::vector<int> batches_on(Device device);
  static LatencyRequest usual_on(Device device);
  std::vector<Workload> curve_on(Device device) const;
  bool operator==(const LatencyRequest&) const = default;
};

struct PlanLatency {
  CacheSlot typical_slot{};         ///< the first of the commonest kind that it quantizes
  std::vector<LayerLatency> curve;  ///< of the layer in that slot
  BySlot<LayerLatency> layers;      ///< at the request's workload; ignored ones hold bfloat16

  /// Each quartile and the bytes, summed over the layers; nothing if one of them is missing.
  std::optional<Timing> total(Operation operation) const;
};

struct Latency {
  LatencyRequest request;
  std::vector<Workload> curve;
  Timing copy;
  PlanLatency unquantized;
  std::vector<PlanLatency> plans;
  Device device = Device::cpu;
  std::string device_name{};

  /// How long moving these bytes takes at the speed of the copy.
  double floor_seconds(int64_t bytes) const {
    return static_cast<double>(bytes) / copy.gigabytes_per_second() / 1e9;
  }
};

/// Times plans on synthetic data of their model's shape. It remembers each kind of layer, so an
/// edit of the ignore list times nothing anew. Only the backend's thread may use it.
class LatencyMeter {
 public:
  explicit LatencyMeter(std::shared_ptr<Backend> backend);
  /// Starts from what was measured for these plans. It times more only on the same kind of GPU, as
  /// a CPU's name does not tell it apart. `backend` may be null.
  LatencyMeter(std::shared_ptr<Backend> backend, const Latency& saved, std::span<const Plan> plans);

  Device device() const { return device_; }
  bool can_time() const { return backend_ != nullptr; }
  /// The plans are for one model.
  Latency measure(std::span<const Plan> plans, LatencyRequest request,
                  const Progress& progress = {});

 private:
  /// All that a layer's times depend on: codecs with their numbers of KV heads, query heads, head
  /// sizes, window, cap, MLA, readers, sparsity and exact tokens.
  using Kind = std::tuple<std::map<BySide<Codec>, int>, int, BySide<int>, int64_t, bool, bool,
                          size_t, bool, Keep>;
  static Kind kind_of(const LayerPlan& layer, Keep keep);

  PlanLatency measure(const Plan& plan, const Latency& latency, const Progress& progress);
  const LayerLatency& timed(const LayerPlan& layer, Keep keep, Workload workload,
                            const Progress& progress);
  /// Each group of heads that have the same codecs runs on its own.
  LayerLatency timed_by_group(const LayerPlan& layer, Keep keep, Workload workload,
                              const Progress& progress);
  std::optional<std::string> why_untimeable(const LayerPlan& layer, Keep keep, Workload workload,
                                            const Progress& progress);

  std::shared_ptr<Backend> backend_;
  Device device_;
  std::string device_name_;
  std::optional<Timing> copy_;
  std::map<Kind, FittedCodecs> codecs_;
  std::map<std::pair<Kind, Workload>, LayerLatency> known_;
};

}  // namespace kvlens
