#pragma once

#include <functional>

#include "core/base/progress.h"
#include "core/plan/fit/fitting.h"

namespace kvlens {

/// The arguments of `fit_codec`.
struct FitTask {
  Codec codec;
  Site site;
  std::vector<FitSample> samples;
};

/// Much of one fit is serial, so each core takes fits of its own, as far as memory allows. The
/// results are those of `fit_codec`. `make` and `take` are called on this thread, in order.
void fit_many(size_t count, const std::function<FitTask(size_t)>& make,
              const std::function<void(size_t, Fit)>& take, const Progress& progress);

}  // namespace kvlens
