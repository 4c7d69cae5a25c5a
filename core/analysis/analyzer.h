#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <tuple>

#include "core/analysis/analysis.h"
#include "core/backend/backend.h"
#include "core/base/progress.h"
#include "core/capture/capture.h"

namespace kvlens {

/// Measures plans on one capture and remembers each layer's results. Ignored layers are measured
/// too, so an edit of the ignore list costs nothing, and a codec edit only the layers it touches.
///
/// `remembered` and `capture` may be called from any thread; the rest from the backend's thread.
class Analyzer {
 public:
  Analyzer(std::shared_ptr<const Capture> capture, std::shared_ptr<Backend> backend);

  const Capture& capture() const { return *capture_; }
  Backend& backend() const { return *backend_; }

  /// Layers finished before a cancellation stay remembered.
  Analysis analyze(const Plan& plan, const Progress& progress = {});
  /// The analysis, if it needs no work.
  std::optional<Analysis> remembered(const Plan& plan) const;

  /// A layer with its tensors on the backend's device, where they then stay.
  const CapturedLayer& resident(size_t layer);

 private:
  struct TensorErrors {
    std::vector<double> nmse;
    std::vector<Overflow> overflows;
  };
  struct AttentionErrors {
    std::vector<double> kl;
    std::vector<double> output_nmse;
  };
  using TensorKey = std::tuple<size_t, Side, Codec, Keep>;
  using AttentionKey = std::tuple<size_t, BySide<Codec>, Keep>;

  void sweep(const Plan& plan, Side side, const Progress& progress);
  TensorErrors tensor_errors(size_t layer, Side side, const LayerPlan& plan, Keep keep,
                             std::span<const SquaredError> sums);
  AttentionErrors attention_errors(size_t layer, const LayerPlan& plan, Keep keep);
  std::optional<LayerErrors> remembered(size_t layer, const LayerPlan& plan, Keep keep) const;

  std::shared_ptr<const Capture> capture_;
  std::shared_ptr<Backend> backend_;
  std::map<size_t, CapturedLayer> resident_;

  mutable std::mutex mutex_;  // the backend's thread takes it only to write
  std::map<TensorKey, TensorErrors> tensor_errors_;
  std::map<AttentionKey, AttentionErrors> attention_errors_;
};

}  // namespace kvlens
