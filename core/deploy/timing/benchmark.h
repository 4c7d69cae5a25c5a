#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/deploy/timing/synthetic_layer.h"
#include "core/plan/preset/preset.h"

namespace kvlens {

/// Llama-3-8B's shape.
ModelShape usual_benchmark_model();

/// A cache to fill with synthetic numbers.
struct BenchmarkShape {
  explicit BenchmarkShape(ModelShape of_model = usual_benchmark_model());

  ModelShape model;
  LayerShape layer;  ///< the model's last that has no window, if there is one
  int64_t tokens = 32768;
  std::optional<int> batch{};

  int layers() const { return static_cast<int>(model.layers.size()); }
  /// Unless a batch is given: one sequence of `tokens`, 32 of a quarter, and one four times as
  /// long.
  std::vector<Workload> attended() const;
};

struct BenchmarkRow {
  std::string_view op;  ///< "sweep" covers all layers; an `Operation` is their mean
  std::string preset;
  Workload workload;
  Timing timing;
  std::optional<bool> fused{};  ///< of attention
};

struct Benchmark {
  Timing copy;
  std::vector<BenchmarkRow> rows;
  std::vector<std::string> timed_by_layer{};  ///< the names of such presets
};

/// A tuned preset, or one with overrides, is timed layer by layer. Any other has its own key and
/// value codecs timed on the shape's one layer, whatever it ignores. Throws `InputError` if the
/// shapes do not fit in memory.
Benchmark run_benchmark(Backend& backend, std::span<const Preset> presets,
                        const BenchmarkShape& shape, const Progress& progress = {});

}  // namespace kvlens
