#pragma once

#include <map>
#include <memory>

#include "core/workbench/compute.h"
#include "core/workbench/requests.h"

namespace kvlens {

/// The part of a `Workbench` that holds the model's weights, and the evaluators that remember their
/// work. The weights are read at the first use. One thread may use it at a time.
class ModelRunner {
 public:
  ModelRunner(std::shared_ptr<Compute> compute, ModelRequest request);

  /// Checks the model and tokenizes the text, the first time.
  const PreparedRun& prepare(const Progress& progress);
  /// Of the latest of the calls below.
  const RunInfo& last_run() const { return last_run_; }

  std::vector<SharedQuality> evaluate(std::span<const Plan> plans, int64_t window,
                                      const Progress& progress);
  NeedleResult find_needles(const NeedleRequest& request, const Progress& progress);
  void with_tuner(const TrialSettings& settings, const Progress& progress,
                  const std::function<void(Tuner&)>& work);
  /// Frees the weights in any type that only the tuner uses.
  void release_tuner();

 private:
  /// The model in one type.
  struct Instance {
    std::unique_ptr<LanguageModel> model;
    std::unique_ptr<Calibrator> calibrator;
    std::pair<int64_t, std::unique_ptr<Evaluator>> evaluator{};  // with its window
    std::pair<int64_t, std::unique_ptr<Tuner>> tuner{};          // with its trials' length
  };

  /// Also notes what is about to run.
  Instance& instance(DType dtype, const Passage& text);
  Tuner& tuner(DType dtype, int64_t tokens);

  std::shared_ptr<Compute> compute_;
  ModelRequest request_;
  std::optional<PreparedRun> run_;
  std::map<DType, Instance> instances_;
  std::optional<NeedleResult> needles_;  // the latest, whose scores need not run again
  bool overflows_in_float16_ = false;
  RunInfo last_run_;
};

}  // namespace kvlens
