#pragma once

#include <map>

#include "core/measure/tuning/search_space.h"

namespace kvlens {

/// What each placement costs while the rest of the cache stays exact.
class Sensitivities {
 public:
  struct Entry {
    double attention_error = 0;  ///< the nmse of the layer's attention output
    std::optional<double> kl{};  ///< end to end, if it had a trial
    /// As the gradients predict that. Studies of 0.1.0 lack it.
    std::optional<double> gradient_kl{};

    /// What the KL is taken to be proportional to.
    double estimate() const { return gradient_kl.value_or(attention_error); }
  };

  Keep keep;  ///< that all of it was measured with
  std::map<Placement, Entry> entries;
  /// The KL of rounding alone, by the slot where it starts.
  std::map<CacheSlot, double> null_trials;

  /// Of the gradients' estimates, from trials of several layers at once.
  std::map<std::pair<CacheSlot, Side>, double> corrections;

  bool has_trials() const;
  bool has_gradients() const { return !entries.empty() && entries.begin()->second.gradient_kl; }
  /// Else the costs are attention errors.
  bool predicts_kl() const { return has_trials() || has_gradients(); }
  /// Between the null trials.
  double noise_floor(CacheSlot slot) const;

  /// The KL above the noise floor: the placement's estimate, times the factor by which the trials
  /// at the same place differed from theirs.
  double cost(const Placement& placement) const;
  /// The sum of the costs. Nothing if a placement or the kept tokens are not
  /// those that were measured, or if attention's arithmetic is lossy.
  std::optional<double> predicted_kl(const Plan& plan) const;

  /// The layers' keys and values, the most sensitive first: by how their costs compare with those
  /// of the same codecs elsewhere.
  std::vector<std::pair<CacheSlot, Side>> ranking() const;

 private:
  std::optional<double> kl_per_error(const Placement& near, bool anywhere) const;
};

}  // namespace kvlens
