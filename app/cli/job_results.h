#pragma once

// The results of the commands that can be split. `merge` prints them as each of those does.

#include "app/cli/options.h"

namespace kvlens::cli {

/// What a result was measured on.
struct Measured {
  ModelShape shape;
  Deployment deployment;
  std::vector<ResolvedPreset> presets;
  RunInfo run{};
};

/// MODEL with its text, and the presets as the deployment serves them.
std::pair<Workbench::Shared, Measured> open_with_presets(const Options& options);

/// Then it throws `LimitPassed` if one fails `--max-kl`.
void print_result(const std::vector<SharedQuality>& qualities, const Measured& on,
                  const Options& options);
void print_result(const NeedleResult& result, const Measured& on, const Options& options);
void print_result(const Replies& result, const Measured& on, const Options& options);
void print_result(const std::vector<PlanSensitivity>& all, const Measured& on,
                  const Options& options);
/// Once its preset is written.
void print_result(const Calibrated& fitted, const Measured& on, const Options& options);

}  // namespace kvlens::cli
