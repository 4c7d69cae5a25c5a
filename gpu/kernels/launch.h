#pragma once

// The kernels' launchers. They take device pointers and a stream, and neither allocate nor wait,
// so they can be recorded in a CUDA graph.

#include <cuda_runtime_api.h>

#include "core/backend/backend.h"

namespace kvlens::gpu {

constexpr int kMaxGridCells = 511;
constexpr int kMaxSweepTensors = 64;

/// A codebook in device memory; see `LookupGrid`.
struct CodebookTables {
  float boundary[kMaxGridCells];  // first, so that one address serves all of a cell's entries
  float centroid[256];
  float level[kMaxGridCells + 1];
  int32_t code[kMaxGridCells + 1];
};

/// A codec for the fused kernels.
struct DeviceCodec {
  VectorFormat format;
  const CodebookTables* tables;
  int grid_cells;
  float grid_gain;
  bool has_signs;
  uint8_t negated[kMaxHeadDim / kCodesPerChunk];  ///< one bit for each channel
};

/// The parts of `codec` that travel as a kernel argument, and the tables that must be uploaded.
DeviceCodec device_codec(const FittedCodec& codec, const CodebookTables* uploaded);
CodebookTables codebook_tables(const Codebook& codebook);

cudaError_t launch_encode(const DeviceCodec& codec, const TensorView& from, const TensorView& to,
                          cudaStream_t stream);
cudaError_t launch_decode(const DeviceCodec& codec, const TensorView& from, const TensorView& to,
                          cudaStream_t stream);

/// How many partial sums the sweep needs for one tensor.
int64_t sweep_partial_count(Extent extent);
/// Takes up to `kMaxSweepTensors` of one shape, and writes a sum for each of their heads.
cudaError_t launch_sweep(const DeviceCodec& codec, std::span<const TensorView> tensors,
                         TokenRange quantized, HeadSums* partials, HeadSums* sums,
                         cudaStream_t stream);

/// Adds up `per_head` partial sums for each head.
cudaError_t launch_sum_partials(const HeadSums* partials, int64_t per_head, int64_t heads,
                                HeadSums* sums, cudaStream_t stream);

/// Any codec, for the staged kernels.
struct StagedCodec {
  StagedFormat format;
  const float* tables;
};

cudaError_t launch_encode(const StagedCodec& codec, const TensorView& from, const TensorView& to,
                          cudaStream_t stream);
cudaError_t launch_decode(const StagedCodec& codec, const TensorView& from, const TensorView& to,
                          cudaStream_t stream);
int64_t staged_partial_count(const StagedFormat& format, Extent extent);
cudaError_t launch_sweep(const StagedCodec& codec, const TensorView& tensor, TokenRange quantized,
                         HeadSums* partials, HeadSums* sums, cudaStream_t stream);

/// `positions` and `sinks` (or null) are the problem's, in device memory.
int64_t attention_scratch_floats(const AttentionProblem& problem);
cudaError_t launch_attention_error(const AttentionProblem& problem, const int64_t* positions,
                                   const float* sinks, float* scratch, QueryError* results,
                                   cudaStream_t stream);

/// Fails if this build holds no code that the current device can run.
cudaError_t check_kernel_image();

}  // namespace kvlens::gpu
