#pragma once

#include <string>
#include <utility>
#include <vector>

#include "core/base/model_shape.h"
#include "core/model/config/text_config.h"

namespace kvlens {

/// What sizing needs of one recurrent layer, also of a kind that cannot be run.
struct SizedRecurrence {
  std::string name;
  StateValues state;
  int64_t state_bytes = 0;  ///< in the config's dtypes
  /// Each projection's name within the mixer, and its number of weights.
  std::vector<std::pair<std::string, int64_t>> matrices;
};

SizedRecurrence sized_recurrence(const TextConfig& config);

}  // namespace kvlens
