#pragma once

#include "app/cli/options.h"
#include "core/workbench/parts/job.h"

namespace kvlens::cli {

/// The work was done, and its result is worse than the user allows.
class LimitPassed : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

void advise(const Options& options);
void replies(const Options& options);
void capture(const Options& options);
void analyze(const Options& options);
void calibrate(const Options& options);
void evaluate(const Options& options);
void sensitivity(const Options& options);
void needle(const Options& options);
void tune(const Options& options);
void resolve(const Options& options);
void export_preset(const Options& options);
void estimate(const Options& options);
void study(const Options& options);
void report(const Options& options);
void bench(const Options& options);

/// In place of that command, with `--shard` or `--parts`.
void split(JobKind kind, const Options& options);
void run_part(const Options& options);
void merge(const Options& options);

}  // namespace kvlens::cli
