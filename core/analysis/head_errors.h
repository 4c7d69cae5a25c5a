#pragma once

#include <vector>

#include "core/analysis/head_sample.h"

namespace kvlens {

/// Root mean squares along one axis. The error is infinite where a scale overflows.
struct Profile {
  std::vector<double> signal;
  std::vector<double> error;
};

struct HeadErrors {
  Profile by_channel;
  Profile by_token;
  int64_t first_token = 0;
};

HeadErrors head_errors(const HeadSample& sample);

}  // namespace kvlens
