#pragma once

#include <vector>

#include "core/measure/errors/head_sample.h"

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
  int64_t fitted_tokens = 0;  ///< the first ones, which `by_channel` leaves out
};

HeadErrors head_errors(const HeadSample& sample);

}  // namespace kvlens
