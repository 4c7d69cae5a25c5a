#pragma once

#include <deque>
#include <memory>

#include "core/base/shard.h"
#include "core/measure/calibration/calibrator.h"
#include "core/measure/quality/quality_part.h"
#include "core/plan/fit/text_overlap.h"

namespace kvlens {

/// What to do where a 16-bit dtype's own rounding is a large part of a plan's KL.
enum class OnNoise { ignore, warn, refuse };

struct TooNoisy : std::runtime_error {
  explicit TooNoisy(double kl) : std::runtime_error("the dtype is too noisy"), noise_kl(kl) {}
  double noise_kl;
};

/// Measures plans end to end on a part of a corpus, and remembers the latest results.
class Evaluator {
 public:
  /// The part is read in windows of at most `window` tokens. The model and the calibrator must
  /// outlive this. Throws `InputError` if the part has nothing to score.
  Evaluator(LanguageModel& model, Calibrator& calibrator, const Corpus& corpus, TokenRange part,
            int64_t window, Batching batching = Batching::apart,
            OnNoise on_noise = OnNoise::ignore);

  /// One shard's windows, under each plan. Throws `TooNoisy` by the start of the whole text, so
  /// that all shards decide alike.
  QualityPart run(std::span<const Plan> plans, Shard shard, const Progress& progress);
  /// The figures of the whole text. Only the plans that are not remembered run.
  std::vector<SharedQuality> evaluate(std::span<const Plan> plans, const Progress& progress = {});
  SharedQuality evaluate(const Plan& plan, const Progress& progress = {}) {
    return evaluate(std::span(&plan, 1), progress).front();
  }
  /// The mean KL of that rounding, with an exact cache.
  double kl_of(Yardstick yardstick, const Progress& progress);

 private:
  struct Piece {
    TokenRange source;  // in the corpus
    Window window;
    std::unique_ptr<ForwardPass> pass{};
  };

  void add_piece(const Corpus& corpus, TokenRange source);
  ForwardPass& pass_of(Piece& piece);
  /// Of the quality's plan. It notes there what was calibrated on.
  FittedPlan fitted_for(Quality& quality, const Progress& progress);
  /// The scored positions among these ranges of the corpus.
  std::vector<TokenRange> positions_of(std::span<const TokenRange> tokens) const;
  /// Those that overlap these texts.
  std::vector<TokenRange> seen_by(std::span<const TextFingerprint> texts) const;
  void leave_out_fitted_tokens(const Plan& calibrated, Quality& quality) const;
  /// The start of the text, up to so many scored positions.
  std::vector<Piece> first_scored(int64_t count) const;
  /// What runs there: the plans that may be refused, and last a null trial if the noise is unknown.
  std::vector<FittedPlan> noise_trials(const std::vector<FittedPlan>& plans) const;
  /// From those trials' mean KL.
  void check_noise(std::vector<double> trial_kls);
  void refuse_if_noisy(double kl) const;

  LanguageModel& model_;
  Calibrator& calibrator_;
  Batching batching_;
  OnNoise on_noise_;
  TextOverlap digests_;
  bool scores_replies_;
  std::vector<Piece> pieces_;
  Baseline layout_;  // all but the predictions
  int64_t scored_ = 0;
  std::shared_ptr<const Baseline> baseline_;
  std::deque<SharedQuality> remembered_;
  std::map<Yardstick, double> yardsticks_;
};

}  // namespace kvlens
