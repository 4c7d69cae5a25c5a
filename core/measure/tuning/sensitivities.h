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
  };

  Keep keep;  ///< that all of it was measured with
  std::map<Placement, Entry> entries;
  std::map<CacheSlot, double>
      null_trials;  ///< the KL of rounding alone, by the slot where it starts

  bool has_trials() const;
  /// Between the null trials.
  double noise_floor(CacheSlot slot) const;

  /// The KL above the noise floor: the placement's attention error, times the KL that such error
  /// caused in the trials at the same place. Before any trial, the attention error alone.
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
