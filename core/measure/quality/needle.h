#pragma once

#include "core/measure/calibration/calibrator.h"
#include "core/measure/quality/haystack.h"
#include "core/measure/quality/statistics.h"

namespace kvlens {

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
  std::vector<NeedleScore> scores;  ///< the exact model's, and then each plan's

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

/// Generates each answer greedily over each plan's cache. Scores in `earlier` are not run again if
/// it has the same grid.
NeedleResult find_needles(LanguageModel& model, Calibrator& calibrator, Haystack haystack,
                          std::span<const Plan> plans, const NeedleResult* earlier = nullptr,
                          const Progress& progress = {});

}  // namespace kvlens
