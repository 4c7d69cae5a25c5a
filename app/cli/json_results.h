#pragma once

// Results as the JSON of docs/command-line.md.

#include <nlohmann/json.hpp>

#include "core/workbench/workbench.h"

namespace kvlens::cli {

/// Null for a figure that is missing.
nlohmann::ordered_json figure_json(std::optional<double> figure);
/// As `--target` spells it.
std::string target_name(const Plan& plan);
/// Its target is null where each preset has its own, and they differ or have none.
nlohmann::ordered_json deployment_json(const Deployment& deployment);
constexpr std::string_view device_kind(Device device) {
  return device == Device::cuda ? "cuda" : "cpu";
}

/// The fields that start the result of each command that runs the model.
nlohmann::ordered_json run_json(const RunInfo& run, const ModelShape& shape);
nlohmann::ordered_json plan_json(const Plan& plan, const ModelShape& shape,
                                 const Deployment& deployment,
                                 std::span<const Diagnostic> diagnostics);
nlohmann::ordered_json analyses_json(std::span<const Analysis> analyses, const Workbench& workbench,
                                     const Deployment& deployment);
nlohmann::ordered_json calibrations_json(const Preset& preset);
nlohmann::ordered_json benchmark_json(const Benchmark& benchmark, const BenchmarkShape& shape,
                                      const Backend& backend);

}  // namespace kvlens::cli
