#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/base/progress.h"
#include "core/preset/preset.h"
#include "core/timing/timing.h"

namespace kvlens {

/// The cache of Llama-3-8B, filled with synthetic bfloat16 Gaussian numbers.
struct BenchmarkShape {
  int layers = 32;
  int kv_heads = 8;
  int64_t tokens = 32768;
  int dim = 128;
};

struct BenchmarkRow {
  std::string op;  ///< "sweep" covers all layers; "encode" and "decode", one
  std::string preset;
  Timing timing;
};

struct Benchmark {
  Timing copy;  ///< within the device: the ceiling for the rows
  std::vector<BenchmarkRow> rows;
};

/// Times each preset's own key and value codecs on every layer and token.
Benchmark run_benchmark(Backend& backend, std::span<const Preset> presets, BenchmarkShape shape,
                        const Progress& progress = {});

}  // namespace kvlens
