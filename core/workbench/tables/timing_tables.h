#pragma once

// Times that are measured with KV Lens's own kernels. Noisy ones are marked.

#include "core/deploy/timing/benchmark.h"
#include "core/deploy/timing/latency.h"
#include "core/workbench/tables/columns.h"

namespace kvlens {

/// "Measured on NVIDIA H100, with synthetic data and KV Lens's own kernels, not an engine's."
std::string timing_provenance(const std::string& device);

/// Each operation's time over all layers, with the unquantized cache in the first row. `plans` are
/// in step with `latency.plans`.
Table latency_table(const Latency& latency, std::span<const Plan> plans, Labels labels = {});
/// Why some points have no time; empty if all have one.
std::string untimed_note(const Latency& latency);

Table benchmark_table(const Benchmark& benchmark, const BenchmarkShape& shape,
                      const std::string& device);

}  // namespace kvlens
