#pragma once

#include "core/measure/advice/advice.h"
#include "core/measure/tuning/tuner.h"

namespace kvlens {

/// A skip list is a coarse choice, so its trials need not be long.
inline int64_t most_advice_trial_tokens(Device device) {
  return device == Device::cuda ? 1024 : 256;
}
/// That are scored.
inline int64_t default_advice_tokens(Device device) { return device == Device::cuda ? 4096 : 2048; }

/// Measures what an engine can serve, and tunes its skip list. It remembers what it measures, so
/// another goal takes little new work.
class Advisor {
 public:
  using Publish = std::function<void(const Advice&)>;

  /// In tokens.
  struct Lengths {
    int64_t trial = 0;
    int64_t judged = 0;   ///< that are scored
    int64_t context = 0;  ///< no judged window is longer

    CorpusNeed need() const;
    bool operator==(const Lengths&) const = default;
  };

  /// The model must outlive it.
  Advisor(LanguageModel& model, const Corpus& corpus, Lengths lengths);

  /// `publish` is called whenever more is known. Only the result has a recommendation.
  Advice advise(const AdviceQuestion& question, const Publish& publish, const Progress& progress);

 private:
  /// Nothing if no skip list can do better than the stock settings.
  std::optional<Candidate> tuned_for(const Advice& advice, const Progress& progress);
  /// Nothing if the plugin does not run in this engine, or cannot do better than it.
  std::optional<Candidate> plugin_for(const Advice& advice, const Progress& progress);

  LanguageModel& model_;
  std::string provenance_;
  std::unique_ptr<Calibrator> calibrator_;
  std::unique_ptr<Evaluator> judge_;
  std::unique_ptr<Tuner> tuner_;  // null if there is no text to search on
  std::string search_note_;
};

}  // namespace kvlens
