#pragma once

#include <deque>
#include <memory>

#include "core/measure/calibration/calibrator.h"
#include "core/measure/quality/quality.h"
#include "core/plan/fit/text_overlap.h"

namespace kvlens {

/// Measures plans end to end on a part of a corpus, and remembers the latest results.
class Evaluator {
 public:
  /// The part is read in windows of at most `window` tokens. The model and the calibrator must
  /// outlive this. Throws `InputError` if the part has nothing to score.
  Evaluator(LanguageModel& model, Calibrator& calibrator, const Corpus& corpus, TokenRange part,
            int64_t window, Batching batching = Batching::apart);

  /// Those that are not remembered share one pass over the weights for each window. Throws
  /// `std::runtime_error` for a plan that loses something and yet changes nothing.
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
  struct Task;

  void add_piece(const Corpus& corpus, TokenRange source);
  ForwardPass& pass_of(Piece& piece);
  Task task_for(const Plan& plan, const Progress& progress);
  /// The scored positions among these ranges of the corpus.
  std::vector<TokenRange> positions_of(std::span<const TokenRange> tokens) const;
  /// Those that overlap these texts.
  std::vector<TokenRange> seen_by(std::span<const TextFingerprint> texts) const;
  void leave_out_fitted_tokens(const Plan& calibrated, Quality& quality) const;
  void run(std::span<Task> tasks, const Progress& progress);
  Quality summary_of(Task task) const;

  LanguageModel& model_;
  Calibrator& calibrator_;
  Batching batching_;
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
