#pragma once

#include "core/plan/fit/calibration.h"

namespace kvlens {

/// Tells whether a capture's text is one that a preset was calibrated on. A capture with no token
/// ids is known by its first layer's values instead, and so only as the same capture.
class TokenDigests {
 public:
  explicit TokenDigests(std::span<const int64_t> ids);

  TextPrint print() const;
  /// How many of the capture's first tokens may have been fitted on.
  int64_t tokens_seen_by(const Calibration& calibration) const;

 private:
  void add(uint64_t token);

  std::vector<uint64_t> of_prefix_;  // by length, from 0
};

}  // namespace kvlens
