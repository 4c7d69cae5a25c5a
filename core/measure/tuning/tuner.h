#pragma once

#include "core/deploy/engines/allocation.h"
#include "core/measure/tuning/refinement.h"
#include "core/measure/tuning/text_split.h"
#include "core/measure/tuning/trials.h"

namespace kvlens {

/// No plan of a search meets its budget.
class OutOfReach : public InputError {
 public:
  using InputError::InputError;
};

/// Where a search stands. Each stage fills in more of it.
struct Tuning {
  enum class Stage { ranked, timed, trying, refining, checked, done };

  Goal goal;           ///< with its context filled in, and its deployment for that and its engine
  int64_t values = 0;  ///< see `PlanSizes::values`
  Stage stage = Stage::ranked;
  std::string provenance{};
  TextSplit split{};
  DType dtype = DType::float32;      ///< that the model ran in
  std::vector<std::string> notes{};  ///< where the run differs from what was asked
  std::shared_ptr<const SearchSpace> space{};
  Sensitivities sensitivities{};
  /// Costs are predicted KL. It is empty in the first stage.
  Frontier frontier{};

  int trials_done = 0;  ///< null trials included
  int trials = 0;
  double expected_seconds = 0;  ///< for all that is left

  std::vector<MeasuredPlan> refinements{};
  std::optional<MeasuredPlan> chosen{};   ///< measured on the held-out text
  std::vector<MeasuredPlan> built_ins{};  ///< likewise

  double bits_per_value(int64_t bytes) const { return Footprint{bytes, values}.bits_per_value(); }
  /// Of one sequence of the goal's length, as the plan's own target allocates it.
  Allocation size_of(const Plan& plan) const {
    return allocation(plan, goal.scope.engine_options.deployment, goal.context);
  }
  /// About the search, and about the chosen plan.
  std::vector<std::string> warnings() const;
};

/// Finds the best plan for a budget. It remembers all that it measures, so another budget or other
/// pins take few new trials, and a cancelled search goes on where it stopped.
class Tuner {
 public:
  using Publish = std::function<void(const Tuning&)>;

  /// The model must outlive it.
  Tuner(LanguageModel& model, const Corpus& corpus, TextSplit split, FitText fit_text);

  /// The first part: the gradients' predictions, the noise floor, and the time that the rest would
  /// take. Throws `InputError`, with the nearest budget that can be met, for one that cannot.
  Tuning survey(Goal goal, const Publish& publish, const Progress& progress);
  /// Up to the chosen plan.
  Tuning search(const Goal& goal, const Publish& publish, const Progress& progress);
  /// That, and the built-in presets beside it.
  Tuning tune(const Goal& goal, const Publish& publish, const Progress& progress);

  /// Makes `Sensitivities::predicted_kl` cover the plan's codecs, as far as it can.
  const Sensitivities& cover(const Plan& plan, const Progress& progress);
  /// On the held-out text.
  SharedQuality measure(const Plan& plan, const Progress& progress) {
    return held_out_.evaluate(plan, progress);
  }

 private:
  /// Sets `space_` and `sizes_`.
  void lay_out(const Goal& goal, const Progress& progress);
  /// With the calibrator's fit in place of a saved one that saw the trials' tokens.
  LayerPlan for_trials(LayerPlan layer, const Progress& progress);
  /// Sets the goal's unquantized tokens, and lays the search out for those.
  void choose_kept_tokens(Goal& goal, const Progress& progress);
  void predict(std::span<const Placement> placements, const TrialRunner::PlanOf& plan_of,
               const Progress& progress);
  /// How many whole plans each of the last two stages may measure.
  size_t most_plans() const;
  std::vector<Preset> built_ins_beside(const Tuning& tuning) const;
  void update_progress(Tuning& tuning);
  void refine(Tuning& tuning, const Progress& progress);

  LanguageModel& model_;
  std::string text_name_;
  TextSplit split_;
  TextOverlap trial_tokens_;
  Calibrator calibrator_;
  TrialRunner runner_;
  Evaluator refinement_;
  Evaluator held_out_;
  // Of the latest survey.
  std::shared_ptr<const SearchSpace> space_;
  std::optional<PlanSizes> sizes_;
  std::vector<TrialRunner::Trial> shortlist_;
  std::vector<std::pair<Goal, Keep>> chosen_keeps_;
};

}  // namespace kvlens
