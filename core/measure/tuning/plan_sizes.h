#pragma once

#include <unordered_map>

#include "core/measure/tuning/search_space.h"

namespace kvlens {

/// The bytes of a search space's plans: of one sequence, as the space's engine allocates it.
///
/// Encoded bytes are a sum over layers. An engine's are not, but they depend only on how many
/// layers of each kind have each option. So each option has a tally, and plans whose tallies have
/// the same sum have the same size. A tally is the option's encoded bytes, or else one unit of a
/// digit that counts the layers of its kind which have it. The plugin has too many options for
/// digits, but its bytes follow the encoded ones closely.
class PlanSizes {
 public:
  /// The space must outlive it.
  PlanSizes(const SearchSpace& space, int64_t context);

  const SearchSpace& space() const { return space_; }
  int64_t context() const { return deployment_.context; }
  /// That the unquantized cache has room for, so that bits per value are 8 × bytes / values.
  int64_t values() const { return values_; }

  int64_t tally(size_t option_set, CacheSlot slot, size_t option) const {
    return sets_[option_set].tallies[slot][option];
  }
  /// Whether the tallies are digits, whose sum says nothing of which plan is smaller.
  bool counts_layers(size_t option_set) const { return sets_[option_set].counts_layers; }
  /// It remembers the engine's answers.
  int64_t bytes(const Assignment& assignment);

 private:
  struct Set {
    BySlot<std::vector<int64_t>> tallies;
    bool counts_layers = false;
    std::optional<std::string> setting{};  // the engine's, if its allocation is known
    std::unordered_map<int64_t, int64_t> bytes_by_tally{};
  };

  Set set_of(size_t option_set) const;
  /// The same for plans of the same size; nothing if no such number is known.
  std::optional<int64_t> size_key(const Assignment& assignment, int64_t tally) const;

  const SearchSpace& space_;
  Deployment deployment_;
  Plan plan_;  // the latest that was sized
  int64_t values_ = 0;
  bool has_one_kind_ = false;  // of layer, with no window
  std::vector<Set> sets_;
};

}  // namespace kvlens
