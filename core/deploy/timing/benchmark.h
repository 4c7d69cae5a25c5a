#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/deploy/timing/synthetic_layer.h"
#include "core/plan/preset/preset.h"

namespace kvlens {

/// A cache to fill with synthetic numbers; by default Llama-3-8B's.
struct BenchmarkShape {
  int layers = 32;
  LayerShape layer{{}, "", 32, 8, {128, 128}, {0.088388348F}};
  int64_t tokens = 32768;
  std::optional<int> batch{};

  /// Takes the model's last layer that has no window, if there is one, for all its layers.
  void follow(const ModelShape& model);
  /// Unless a batch is given: one sequence of `tokens`, 32 of a quarter, and one four times as
  /// long.
  std::vector<Workload> attended() const;
};

struct BenchmarkRow {
  std::string_view op;  ///< "sweep" covers all layers; an `Operation`, one
  std::string preset;
  Workload workload;
  Timing timing;
  std::optional<bool> fused{};  ///< of attention
};

struct Benchmark {
  Timing copy;
  std::vector<BenchmarkRow> rows;
};

/// Times each preset's own key and value codecs on every layer and token. With none, that leaves
/// only attention. Throws `InputError` if the shapes do not fit in memory.
Benchmark run_benchmark(Backend& backend, std::span<const Preset> presets,
                        const BenchmarkShape& shape, const Progress& progress = {});

}  // namespace kvlens
