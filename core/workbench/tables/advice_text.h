#pragma once

// Advice in plain sentences, and its candidates as a table.

#include "core/measure/advice/advice.h"
#include "core/workbench/tables/columns.h"

namespace kvlens {

struct AdviceText {
  struct Point {
    std::string topic;  ///< "Capacity"
    std::string sentences;
  };

  std::string headline;
  std::string goal;
  std::vector<Point> points{};
};

/// Before the candidates are measured, it says what the estimates show.
AdviceText advice_text(const Advice& advice);

/// The candidates, and then any plan of the plugin.
std::vector<Candidate> shown_candidates(const Advice& advice);
/// The plan's name, or "unquantized".
std::string candidate_name(const Candidate& candidate);
/// "Recommended", "Today", "Too little room" and the like, for one of those shown.
std::string candidate_verdict(const Advice& advice, size_t index);
/// A row for each of those, in their order. `missing` stands for a KL that is not measured.
Table candidates_table(const Advice& advice, const std::string& missing = kNoFigure);
/// "bf16 rounding", "8-bit weights" or "4-bit weights"
std::string yardstick_title(Yardstick yardstick);

}  // namespace kvlens
