#pragma once

#include "core/base/shard.h"
#include "core/measure/sensitivity/corrections.h"
#include "core/model/forward/language_model.h"

namespace kvlens {

/// A part of a corpus on which plans are predicted by gradients, or tried by running the model.
/// Every KL is a mean over the scored positions.
class TrialText {
 public:
  /// The part is read in windows of at most `window` tokens. The `effort`'s queries are shared out
  /// among those. Only the shard's windows run, and give their share of each mean. The model must
  /// outlive this.
  TrialText(LanguageModel& model, const Corpus& corpus, TokenRange part, int64_t window,
            GradientEffort effort = {}, Shard shard = {});

  int64_t longest_window() const { return longest_window_; }
  int64_t scored() const { return scored_; }

  /// Each of these plans for one layer, alone. The first call makes the backward passes.
  std::vector<LayerLoss> predict(CacheSlot slot, std::span<const FittedLayer> plans,
                                 const Progress& progress);
  std::vector<KlMoments> kl_moments(std::span<const FittedPlan> plans, const Progress& progress);
  std::vector<TrialKl> run_trials(std::span<const FittedPlan> plans, const Progress& progress);

 private:
  struct Piece {
    std::unique_ptr<ForwardPass> pass;
    int64_t scored;
    std::unique_ptr<OutputGradients> gradients{};
  };

  GradientEffort effort_;
  std::vector<Piece> pieces_;
  int64_t longest_window_ = 0;
  int64_t scored_ = 0;
};

}  // namespace kvlens
