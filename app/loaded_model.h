#pragma once

#include "core/workbench/study/study.h"

namespace kvlens {

Origin origin_of(ModelRequest request, const PreparedRun& run);

/// The model behind the open capture, and all that has been measured with it. Its weights are read
/// at the first use. Only the jobs that run the model may use it.
class LoadedModel {
 public:
  LoadedModel(ModelRequest request, Device device);

  Evaluator& evaluator(const Progress& progress);
  /// A new one whenever the trials' length changes.
  Tuner& tuner(int64_t tokens, const Progress& progress);
  NeedleResult find_needles(int64_t longest, std::span<const Plan> plans,
                            const NeedleResult* earlier, const Progress& progress);

 private:
  void open(const Progress& progress);
  /// The person's own, unless that is too short to cut up.
  Passage long_passage() const;

  ModelRequest request_;
  Device device_;
  PreparedRun run_;
  std::unique_ptr<LanguageModel> model_;
  std::unique_ptr<Calibrator> calibrator_;
  std::unique_ptr<Evaluator> evaluator_;
  std::unique_ptr<Tuner> tuner_;
  int64_t trial_tokens_ = 0;
};

}  // namespace kvlens
