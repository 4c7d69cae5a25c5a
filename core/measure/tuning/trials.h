#pragma once

#include "core/measure/tuning/sensitivities.h"
#include "core/model/forward/language_model.h"

namespace kvlens {

/// Measures placements on one text, and remembers what it found.
class TrialRunner {
 public:
  /// The model must outlive it. A text longer than the model's context is read in windows.
  TrialRunner(LanguageModel& model, const Corpus& corpus, TokenRange part);

  int64_t longest_window() const { return std::ssize(longest_window_); }
  const Sensitivities& results() const { return results_; }
  /// Forgets all results if they were for other kept tokens.
  void set_keep(Keep keep);

  /// Of the layer's lossy sides, each apart, unless that is known.
  void measure_attention(CacheSlot slot, const LayerPlan& plan, const Progress& progress);
  /// Forgets the layer's placements if they were measured with other fits than it has. An engine's
  /// scales may differ from those of the codec alone.
  void forget_other_fits(CacheSlot slot, const LayerPlan& plan);
  /// At the first, the middle and the last layer. They also time the device.
  void run_null_trials(const Progress& progress);
  /// Their attention errors must be known. They run as one batch.
  void run_trials(std::span<const Placement> placements,
                  const std::function<LayerPlan(const Placement&)>& plan_of,
                  const Progress& progress);

  /// How many trials to run at a time: few enough to show progress, and many to share the work.
  size_t batch_size() const;
  /// For a run from this layer on, estimated from those so far.
  double expected_seconds(LayerIndex first_layer) const;

 private:
  std::vector<double> run(std::span<const FittedPlan> plans, const Progress& progress);
  double work_from(LayerIndex first_layer) const;

  LanguageModel& model_;
  std::vector<int64_t> longest_window_;
  std::vector<std::unique_ptr<ForwardPass>> passes_;
  std::optional<Capture> capture_;
  Sensitivities results_;
  std::map<Placement, SharedCalibration> fits_;  // that each was measured with
  double seconds_per_work_ = 0;
};

/// Which of the space's placements to try, `count` at most but one at each place. Those come first
/// whose size is nearest to what `likely` has there; one that a smaller codec beats in attention
/// error comes last. The result is in the order of the layers.
std::vector<Placement> shortlist(const SearchSpace& space, const Sensitivities& known,
                                 const Assignment& likely, int64_t context, int count);

}  // namespace kvlens
