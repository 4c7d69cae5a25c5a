#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <tuple>

#include "core/base/progress.h"
#include "core/measure/errors/analysis.h"
#include "core/measure/errors/device_layers.h"
#include "core/measure/errors/last_coded.h"
#include "core/model/capture/capture.h"
#include "core/runtime/backend/backend.h"

namespace kvlens {

/// Measures plans on one capture and remembers each layer's results. Ignored layers are measured
/// too, so an edit of the ignore list costs nothing, and a codec edit only the layers it touches.
///
/// `remembered` and the const members may be called from any thread; the rest from the backend's.
class Analyzer {
 public:
  Analyzer(std::shared_ptr<const Capture> capture, std::shared_ptr<Backend> backend);

  const Capture& capture() const { return *capture_; }
  const std::shared_ptr<const Capture>& shared_capture() const { return capture_; }
  Backend& backend() const { return *backend_; }

  /// Layers finished before a cancellation stay remembered.
  Analysis analyze(const Plan& plan, const Progress& progress = {});
  /// The analysis, if it needs no work.
  std::optional<Analysis> remembered(const Plan& plan) const;

  /// Of one layer that has no head overrides. It measures no other.
  LayerErrors analyze_layer(CacheSlot slot, const LayerPlan& plan, Keep keep,
                            const Progress& progress = {});

  /// A layer with its tensors on the backend's device.
  CapturedLayer resident(CacheSlot slot) { return device_layers_.fetch(slot); }
  /// The same with this side's channels, and those of the queries, in the engine's order.
  CapturedLayer resident(CacheSlot slot, const LayerPlan& plan, Side side);
  /// If `work` runs out of device memory, tries once more without the layers that were kept there.
  template <typename Work>
  auto retry_on_oom(Work work) {
    try {
      return work();
    } catch (const OutOfMemory&) {
      const bool held_codes = last_coded_.give_way();
      if (!device_layers_.evict_all() && !held_codes) throw;
      return work();
    }
  }

  FitUse fit_use(CacheSlot slot, const LayerPlan& plan, Side side) const;
  /// A side's lossy codec, frozen as `fit_use` says.
  FittedCodec fitted(CacheSlot slot, const LayerPlan& plan, Side side);
  int paired_channels(CacheSlot slot, const LayerPlan& plan, Side side) const;
  /// A layer's queries on the host, as its engine and its arithmetic round them.
  Tensor rounded_queries(CacheSlot slot, const LayerPlan& plan);

 private:
  struct TensorErrors {
    std::vector<double> nmse;
    std::vector<Overflow> overflows;
    ScaleReport scales;
  };
  struct PlannedSide {
    CacheSlot slot;
    const LayerPlan* plan;
    Side side;
  };
  /// All that a side's errors depend on, apart from the layer.
  using SideKey = std::pair<Coding, Keep>;
  using TensorKey = std::tuple<CacheSlot, Side, SideKey>;
  using AttentionKey = std::tuple<CacheSlot, SideKey, SideKey, Arithmetic, EngineRounding>;

  Coding coding(CacheSlot slot, const LayerPlan& planned, Side side) const;
  TensorKey tensor_key(CacheSlot slot, const LayerPlan& planned, Keep keep, Side side) const;
  AttentionKey attention_key(CacheSlot slot, const LayerPlan& planned, Keep keep) const;
  const Fit& fit(CacheSlot slot, const LayerPlan& plan, Side side);
  /// Makes the fits that these lack, from the earlier tokens.
  void fit_on_capture(std::span<const PlannedSide> sides, const Progress& progress);
  /// The plan has no head overrides.
  void measure(const Plan& plan, std::span<const CacheSlot> slots, const Progress& progress);
  /// What attention reads of a side, or nothing if the capture has no queries.
  Tensor decoded(CacheSlot slot, const LayerPlan& plan, Side side);
  void measure_side(const Plan& plan, CacheSlot slot, Side side, const Tensor& decoded);
  void sweep(const Plan& plan, CacheSlot first, Side side);
  /// From the sums of the tokens that judge the codec, and those of the tokens before.
  void remember(const Plan& plan, CacheSlot slot, Side side, std::span<const HeadSums> sums,
                std::span<const HeadSums> unjudged);
  LayerErrors attention_errors(CacheSlot slot, const LayerPlan& plan, Keep keep,
                               const BySide<Tensor>& decoded);
  std::optional<LayerErrors> remembered(CacheSlot slot, const LayerPlan& planned, Keep keep) const;

  std::shared_ptr<const Capture> capture_;
  std::shared_ptr<Backend> backend_;
  std::string device_;
  TextOverlap text_;
  DeviceLayers device_layers_;
  std::map<std::tuple<CacheSlot, Side, Codec>, Fit> own_fits_;
  LastCoded last_coded_;

  mutable std::mutex mutex_;  // the backend's thread takes it only to write
  std::map<TensorKey, TensorErrors> tensor_errors_;
  std::map<AttentionKey, LayerErrors> attention_errors_;
};

}  // namespace kvlens
