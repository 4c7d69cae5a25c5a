#pragma once

#include <deque>

#include "core/measure/calibration/calibrator.h"
#include "core/measure/errors/analysis.h"
#include "core/measure/sensitivity/trial_text.h"

namespace kvlens {

/// Each KV head's and side's share of the KL that a plan causes at the model's output.
struct PlanSensitivity {
  Plan plan;
  BySlot<BySide<std::vector<double>>> if_quantized{};  ///< ignored layers included
  int64_t scored_tokens = 0;
  int64_t longest_window = 0;
  std::string provenance{};  ///< a sentence
  std::vector<std::string> fit_notes{};

  /// What the plan really does: zeros for an ignored layer.
  std::vector<double> kl(CacheSlot slot, Side side) const;
  double predicted_kl() const;
};

/// The analysis of the same plan, with the two metrics that need the model.
Analysis with_kl(Analysis analysis, const PlanSensitivity& sensitivity);

/// What some windows add to the predictions of some plans, and to the trials that correct those.
struct SensitivityPart {
  struct Trial {
    double predicted = 0;
    KlMoments measured{};
  };

  std::vector<PlanSensitivity> uncorrected{};
  std::vector<Trial> trials{};  ///< in step with `correcting_groups`
  double noise_floor = 0;

  void add(const SensitivityPart& other);
};

/// What each of the correcting trials quantizes, in a model of so many caches.
std::vector<TrialGroup> correcting_groups(size_t caches);
/// Of the sum over all windows.
std::vector<PlanSensitivity> sensitivities_of(const SensitivityPart& whole);

/// Predicts any plan on one text. Only its first call runs the model, apart from calibrations.
class SensitivityMeter {
 public:
  /// The model must outlive it. Throws `InputError` if the part has nothing to score.
  SensitivityMeter(LanguageModel& model, const Corpus& corpus, TokenRange part, FitText fit_text,
                   int64_t window, Shard shard = {});

  /// It remembers each layer's side, so an edit costs only the layers that it changes.
  SensitivityPart run(std::span<const Plan> plans, const Progress& progress);

 private:
  struct Known {
    LayerPlan plan;  // one side alone
    Keep keep;
    std::vector<double> kl;
  };

  void run_correcting_trials(const Progress& progress);
  PlanSensitivity predict(const Plan& plan, const Progress& progress);
  BySide<std::vector<double>> uncorrected(CacheSlot slot, const LayerPlan& plan, Keep keep,
                                          const Progress& progress);

  LanguageModel& model_;
  std::string text_name_;
  TextOverlap tokens_;
  int64_t length_;
  Calibrator calibrator_;
  GradientEffort effort_;
  TrialText text_;
  SensitivityPart trials_;  // with no plans
  BySlot<BySide<std::deque<Known>>> known_;
};

}  // namespace kvlens
