#pragma once

// Attention error in four steps over a bounded band of rows: scores, softmax, outputs, sums.
// docs/metrics.md derives the formulas. A row of a KV head is a (query, head of the group) pair.

#include "gpu/kernels/errors/panel.cuh"
#include "gpu/kernels/launch.h"

namespace kvlens::gpu {

constexpr int64_t kTokensPerSplit = 1024;

struct Row {
  int64_t head;
  int64_t query;
  TokenRange visible;  // empty for a row past the band
  TokenRange quantized_keys;
  TokenRange quantized_values;
};

struct Band {
  TensorView queries, rounded_queries, keys, values, decoded_keys, decoded_values;
  const int64_t* positions;
  const float* sinks;
  AttentionSpec spec;
  BySide<Keep> keep;
  BySide<TokenRange> ever_quantized;
  Operand probabilities;
  int64_t first_row;
  int64_t rows;
  int64_t splits;
  int64_t padded_tokens;  // to whole tiles
  float* exact;           // [KV head, row, token]: scores, then weights
  float* change;          // the same shape: what quantization adds to them
  float* outputs;         // [KV head, row, split, channel]
  float* errors;
  QueryError* results;
  bool adds_scores;  // to those of an earlier launch, rather than replacing them

  __device__ Row row(int64_t kv_head, int64_t index) const {
    if (index >= rows) return {};
    const int64_t group = queries.extent.heads / keys.extent.heads;
    const int64_t query = (first_row + index) / group;
    return {kv_head * group + (first_row + index) % group, query, spec.visible(positions[query]),
            keep.key.quantized(positions[query] + 1), keep.value.quantized(positions[query] + 1)};
  }
  __device__ int64_t score_index(int64_t kv_head, int64_t row, int64_t token) const {
    return (kv_head * rows + row) * padded_tokens + token;
  }
  __device__ int64_t output_index(int64_t kv_head, int64_t row, int64_t split, int64_t c) const {
    return ((kv_head * rows + row) * splits + split) * values.extent.dim + c;
  }
};

cudaError_t launch_score(const Band& band, cudaStream_t stream);
cudaError_t launch_mix(const Band& band, cudaStream_t stream);

}  // namespace kvlens::gpu
