#pragma once

#include "core/base/shard.h"
#include "core/measure/calibration/calibrator.h"
#include "core/measure/quality/haystack.h"
#include "core/measure/quality/statistics.h"

namespace kvlens {

/// Of the exact model's plan, which is not warned that it quantizes nothing.
constexpr const char* kBaselineName = "baseline";

/// How one plan did on a haystack's trials, in step with them.
struct NeedleScore {
  Plan plan;
  std::vector<std::string> answers{};
  std::vector<bool> found{};
  int64_t quantized_values = 0;
  std::vector<std::string> fit_notes{};
  std::vector<std::string> warnings{};
};

struct NeedleResult {
  std::string provenance;
  Haystack haystack;
  std::vector<NeedleScore> scores;     ///< the exact model's, and then each plan's
  std::vector<std::string> prompts{};  ///< by trial; a study does not save them

  /// Cells are numbered by length, then depth.
  int cells() const { return static_cast<int>(haystack.trials.size()) / haystack.grid.repeats; }
  int found_in(int cell, const NeedleScore& score) const;
  /// A cell in which the exact model finds under half of the needles says nothing about a codec.
  bool is_evidence(int cell) const {
    return 2 * found_in(cell, scores.front()) >= haystack.grid.repeats;
  }
  int cells_without_evidence() const;
  std::vector<std::string> warnings() const;
};

/// The answers to some of a haystack's trials.
struct NeedlePart {
  struct Trial {
    std::string prompt;
    int64_t cached_tokens = 0;
    std::vector<std::pair<std::string, CacheLog>> answers{};  ///< in step with the scores
  };

  NeedleResult result{};  ///< its scores have only their plans and notes
  std::map<int64_t, Trial> trials{};
};

/// Generates each answer greedily over each plan's cache.
NeedlePart run_needles(LanguageModel& model, Calibrator& calibrator, Haystack haystack,
                       std::span<const Plan> plans, Shard shard, const Progress& progress);
/// Of all the trials.
NeedleResult needles_of(const NeedlePart& whole);

}  // namespace kvlens
