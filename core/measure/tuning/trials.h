#pragma once

#include "core/measure/sensitivity/trial_text.h"
#include "core/measure/tuning/sensitivities.h"

namespace kvlens {

/// Predicts and measures placements on one text, and remembers what it found.
class TrialRunner {
 public:
  using PlanOf = std::function<LayerPlan(const Placement&)>;
  /// The placements that one trial quantizes together, in the order of the layers.
  using Trial = std::vector<Placement>;

  /// The model must outlive it. A text longer than the model's context is read in windows.
  TrialRunner(LanguageModel& model, const Corpus& corpus, TokenRange part);

  TrialText& text() { return text_; }
  const Sensitivities& results() const { return results_; }
  /// Forgets all results if they were for other kept tokens.
  void set_keep(Keep keep);

  /// By gradients, for those that are not known or were known with another fit. They are of one
  /// layer.
  void predict(std::span<const Placement> placements, const PlanOf& plan_of,
               const Progress& progress);
  /// At the first, the middle and the last layer. They also time the device.
  void run_null_trials(const Progress& progress);
  bool was_run(const Trial& trial) const { return measured_.contains(trial); }
  /// Their placements must have been predicted. They run as one batch.
  void run_trials(std::span<const Trial> trials, const PlanOf& plan_of, const Progress& progress);
  /// Those of these trials that have run replace the corrections of any others.
  void correct_by(std::span<const Trial> trials);

  /// How many trials to run at a time: few enough to show progress, and many to share the work.
  size_t batch_size() const;
  /// For a run from this layer on, estimated from those so far.
  double expected_seconds(LayerIndex first_layer) const;

 private:
  std::vector<TrialKl> run(TrialText& text, std::span<const FittedPlan> plans,
                           const Progress& progress);
  double work_from(LayerIndex first_layer) const;

  LanguageModel& model_;
  TrialText text_;
  std::optional<TrialText> start_of_text_;  // on a CPU, as it is enough for the noise floor
  Sensitivities results_;
  std::map<Placement, SharedCalibration> fits_;  // that each was predicted with
  std::map<Trial, TrialKl> measured_;
  double seconds_per_work_ = 0;
};

/// At most `count` trials, in the order of the layers. If that allows one for each layer's keys and
/// values, each has one placement. Those come first whose size is nearest to what `likely` has
/// there; one that a smaller codec beats comes last. With fewer, each tries `likely` on a band of
/// layers.
std::vector<TrialRunner::Trial> shortlist(const SearchSpace& space, const Sensitivities& known,
                                          const Assignment& likely, int64_t context, int count);

}  // namespace kvlens
