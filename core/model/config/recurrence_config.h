#pragma once

#include <string>
#include <utility>
#include <vector>

#include "core/model/config/text_config.h"

namespace kvlens {

/// The sizes of a hybrid's recurrent layers, which are all alike.
struct RecurrenceConfig {
  RecurrenceKind kind = RecurrenceKind::none;

  /// "Gated DeltaNet" or "Mamba-2"
  std::string_view name() const;
  /// What a server keeps for one sequence in one layer: the convolution's inputs and the state.
  int64_t state_bytes() const;
  /// Each projection's name within the mixer, and its number of weights.
  std::vector<std::pair<std::string, int64_t>> matrices() const;
};

RecurrenceConfig read_recurrence_config(const TextConfig& config);

}  // namespace kvlens
