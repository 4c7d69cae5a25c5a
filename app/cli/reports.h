#pragma once

// Each result as a table for people, or as the JSON of docs/command-line.md.

#include "core/deploy/import/import.h"
#include "core/deploy/timing/benchmark.h"
#include "core/measure/errors/analysis.h"
#include "core/measure/quality/statistics.h"
#include "core/model/capture/capture.h"

namespace kvlens::cli {

constexpr std::string_view device_kind(Device device) {
  return device == Device::cuda ? "cuda" : "cpu";
}

std::string error_text(std::optional<double> error);
std::string interval_text(Interval interval);

void report_plan(const Plan& plan, const ModelShape& shape, int64_t context,
                 std::span<const Finding> findings, bool json);
void report_analyses(std::span<const Analysis> analyses, const Capture& capture,
                     const Backend& backend, bool json);
void report_calibration(const Preset& preset, const std::string& output,
                        std::span<const std::string> warnings, bool json);
void report_benchmark(const Benchmark& benchmark, const BenchmarkShape& shape,
                      const Backend& backend, bool json);

}  // namespace kvlens::cli
