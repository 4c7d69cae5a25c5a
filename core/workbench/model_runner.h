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
  ModelRunner(std::shared_ptr<Compute> compute, ModelRequest request)
      : compute_(std::move(compute)), request_(std::move(request)) {}

  /// Checks the model and tokenizes the text, the first time.
  const PreparedRun& prepare(const Progress& progress);
  /// Of the latest of the calls below.
  const RunInfo& last_run() const { return last_run_; }

  std::vector<SharedQuality> evaluate(std::span<const Plan> plans, int64_t window,
                                      const Progress& progress);
  PlanSensitivity sensitivity(const Plan& plan, int64_t window, const Progress& progress);
  NeedleResult find_needles(const NeedleRequest& request, const Progress& progress);
  Replies generate_replies(const RepliesRequest& request, const Progress& progress);

  // One shard's part of each of those.
  QualityPart evaluate(std::span<const Plan> plans, int64_t window, Shard shard,
                       const Progress& progress);
  SensitivityPart sensitivity(std::span<const Plan> plans, int64_t window, Shard shard,
                              const Progress& progress);
  NeedlePart find_needles(const NeedleRequest& request, Shard shard, const Progress& progress);
  RepliesPart generate_replies(const RepliesRequest& request, Shard shard,
                               const Progress& progress);

  void with_tuner(const TrialSettings& settings, const Progress& progress,
                  const std::function<void(Tuner&)>& work);
  Advice advise(const AdviceRequest& request, const Advisor::Publish& publish,
                const Progress& progress);
  /// Frees the weights in any type that only searches use.
  void release_tuner();
  /// Frees them in all types, until they are used again.
  void unload();

 private:
  /// Work that is remembered for as long as it is asked for with the same key.
  template <typename Key, typename Worker>
  struct Kept {
    Key key{};
    std::unique_ptr<Worker> worker{};
    RunInfo run{};
  };
  /// The model in one type.
  struct Instance {
    std::unique_ptr<LanguageModel> model;
    std::unique_ptr<Calibrator> calibrator{};       // the evaluator's
    Kept<int64_t, Evaluator> evaluator{};           // by window
    Kept<int64_t, SensitivityMeter> sensitivity{};  // likewise
    Kept<int64_t, Tuner> tuner{};                   // by the trials' length
    Kept<Advisor::Lengths, Advisor> advisor{};
  };

  /// The prepared corpus, read as far as this.
  Corpus corpus_for(CorpusNeed need, const Progress& progress);
  /// The others give up their layers, so that it has the device's memory to itself.
  Instance& instance(DType dtype);
  /// It also notes a run on the prepared corpus as the last one.
  Instance& instance_for(const PreparedRun& run, DType dtype);
  /// Calls `work` with the dtype that was asked for, or else with float16 where that is far faster.
  /// bfloat16 is far noisier, so it is only for a model that overflows.
  void in_fast_dtype(std::optional<DType> asked, const std::function<void(DType)>& work);

  /// Calls `work` again in float32 if a dtype that nobody asked for is too noisy for its plans.
  void with_evaluator(int64_t window, const Progress& progress,
                      const std::function<void(Evaluator&)>& work);
  NeedlePart run_needles(const NeedleRequest& request, std::span<const Plan> plans, Shard shard,
                         const Progress& progress);
  std::unique_ptr<SensitivityMeter> meter_for(int64_t window, Shard shard,
                                              const Progress& progress);

  Tuner& tuner(DType dtype, int64_t tokens, const Progress& progress);
  void search(const TrialSettings& settings, const Progress& progress,
              const std::function<void(DType)>& work);
  void note_search(const RunInfo& run);

  std::shared_ptr<Compute> compute_;
  ModelRequest request_;
  std::optional<PreparedRun> run_;
  std::map<DType, Instance> instances_;
  Kept<NeedleRequest, NeedleResult> needles_;  // the latest, whose scores need not run again
  bool overflows_in_float16_ = false;
  RunInfo last_run_;
};

}  // namespace kvlens
