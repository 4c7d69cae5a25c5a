#pragma once

#include <fmt/core.h>

#include "core/deploy/timing/benchmark.h"
#include "core/model/capture/capture_file.h"
#include "core/runtime/backend/cpu/cpu_backend.h"
#include "tests/support/files.h"

namespace kvlens::test {

constexpr int kQueries = 64;

/// Gaussian bfloat16 numbers with Llama-3-8B's KV heads, the same in every layer.
inline void write_synthetic_capture(const std::filesystem::path& file, int64_t tokens,
                                    int layers = 32, int heads = 32) {
  BenchmarkShape shape;
  shape.layer.heads = heads;
  const std::unique_ptr<Backend> host = make_cpu_backend();
  const Extent extent{shape.layer.kv_heads, tokens, shape.layer.dim.key};
  CapturedLayer layer;
  layer.cache = {random_normal(DType::bfloat16, extent, 1), synthetic_tensor(*host, extent)};
  layer.queries = random_normal(DType::bfloat16, {shape.layer.heads, kQueries, extent.dim}, 2);
  for (int i = 1; i <= kQueries; ++i)
    layer.query_positions.push_back(tokens * (kQueries + i) / (2 * kQueries) - 1);
  Capture capture{{"synthetic", layers, tokens, {}}, {}, tokens, {}, {}};
  for (int index = 0; index < layers; ++index) {
    LayerShape& added = capture.shape.layers.emplace_back(shape.layer);
    added.index = LayerIndex{index};
    added.module_name = fmt::format("model.layers.{}.self_attn", index);
    capture.layers.push_back(layer);
  }
  write_capture(test::any_output(file), capture, *host);
}

}  // namespace kvlens::test
