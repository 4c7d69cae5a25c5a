#pragma once

#include <map>

#include "core/measure/quality/quality.h"

namespace kvlens {

/// The predictions in some windows of a text, before there are any figures.
struct QualityPart {
  Baseline layout{};                 ///< of the whole text, with no predictions
  std::vector<Quality> qualities{};  ///< each has its plan, what it leaves out, and its notes
  /// By window: each plan's, and last the exact model's.
  std::map<int64_t, std::vector<Predictions>> windows{};
};

// These need all of the windows.
std::shared_ptr<const Baseline> baseline_of(const QualityPart& whole);
/// Throws `std::runtime_error` for a plan that loses something and yet changes nothing.
std::vector<SharedQuality> qualities_of(const QualityPart& whole,
                                        const std::shared_ptr<const Baseline>& baseline);

}  // namespace kvlens
