#pragma once

#include <chrono>

#include "app/cli/model_run.h"
#include "core/measure/tuning/tuner.h"

namespace kvlens::cli {

/// Tells stderr of each stage of a search as it is reached, and notes when that was.
class TuningLog {
 public:
  void add(const Tuning& tuning);

  /// Since the log began, until the stage ended.
  std::map<std::string, double> seconds;
  double expected_seconds = 0;  ///< as it was announced

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// Of a search that is done.
void report_tuning(const Tuning& tuning, const TuningLog& log, const ModelRun& run,
                   const Options& options);

}  // namespace kvlens::cli
