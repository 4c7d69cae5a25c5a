#pragma once

// The kernels' launchers. They take device pointers and a stream, and neither allocate nor wait,
// so they can be recorded in a CUDA graph.

#include <cuda_runtime_api.h>

#include "core/runtime/backend/append.h"
#include "core/runtime/backend/backend.h"
#include "gpu/kernels/device_codecs.h"

namespace kvlens::gpu {

constexpr int kMaxSweepTensors = 64;

inline int current_device() {
  int device = 0;
  cudaGetDevice(&device);  // where this fails, the next call says why
  return device;
}

// The staged kernels are the general path, and run any codec.
cudaError_t launch_staged_encode(const DeviceCodec& codec, const TensorView& from,
                                 const TensorView& to, cudaStream_t stream);
cudaError_t launch_staged_decode(const DeviceCodec& codec, const TensorView& from,
                                 const TensorView& to, cudaStream_t stream);
/// How many partial sums a sweep needs for one tensor.
int64_t staged_partial_count(const StagedFormat& format, Extent extent);
/// Takes up to `kMaxSweepTensors` of one shape, and writes a sum for each of their heads.
cudaError_t launch_staged_sweep(const DeviceCodec& codec, std::span<const TensorView> tensors,
                                TokenRange quantized, HeadSums* partials, HeadSums* sums,
                                cudaStream_t stream);
/// As `Backend::compare`. It needs as many partial sums as a sweep of a codec with no groups.
cudaError_t launch_compare(const TensorView& exact, const TensorView& decoded, TokenRange quantized,
                           HeadSums* partials, HeadSums* sums, cudaStream_t stream);
/// Adds up `per_head` partial sums for each head.
cudaError_t launch_sum_partials(const HeadSums* partials, int64_t per_head, int64_t heads,
                                HeadSums* sums, cudaStream_t stream);

// The strip kernels are fused. They do the same, far faster, for the codecs that they support.
bool strips_support(const FittedCodec& codec);
cudaError_t launch_strip_encode(const DeviceCodec& codec, const TensorView& from,
                                const TensorView& to, cudaStream_t stream);
cudaError_t launch_strip_decode(const DeviceCodec& codec, const TensorView& from,
                                const TensorView& to, cudaStream_t stream);
int64_t strip_partial_count(const StagedFormat& format, Extent extent);
cudaError_t launch_strip_sweep(const DeviceCodec& codec, std::span<const TensorView> tensors,
                               TokenRange quantized, HeadSums* partials, HeadSums* sums,
                               cudaStream_t stream);

// The trellis kernels are fused too, for what `CodingWords` supports. Rows must start on even
// addresses. They round their transforms otherwise, so a close tie may get other codes.
cudaError_t launch_trellis_encode(const DeviceCodec& codec, const TensorView& from,
                                  const TensorView& to, cudaStream_t stream);
cudaError_t launch_trellis_decode(const DeviceCodec& codec, const TensorView& from,
                                  const TensorView& to, cudaStream_t stream);
int64_t trellis_partial_count(const StagedFormat& format, Extent extent);
cudaError_t launch_trellis_sweep(const DeviceCodec& codec, std::span<const TensorView> tensors,
                                 TokenRange quantized, HeadSums* partials, HeadSums* sums,
                                 cudaStream_t stream);
cudaError_t launch_trellis_append(const BySide<SideAppend>& sides, BySide<CodingTables> tables,
                                  cudaStream_t stream);
cudaError_t launch_trellis_gather(const BySide<SideAppend>& sides, BySide<CodingTables> tables,
                                  cudaStream_t stream);

int64_t attention_scratch_floats(const AttentionProblem& problem);
/// `positions` and `sinks` (or null) are the problem's, in device memory.
cudaError_t launch_attention_error(const AttentionProblem& problem, const int64_t* positions,
                                   const float* sinks, float* scratch, QueryError* results,
                                   cudaStream_t stream);

/// In the trellis kernels if they run both codecs, and otherwise on the general path.
cudaError_t launch_append(const AppendStep& step, BySide<DeviceCodec> codecs, cudaStream_t stream);
cudaError_t launch_gather(const AppendStep& step, BySide<DeviceCodec> codecs, cudaStream_t stream);

std::optional<int64_t> attend_scratch_bytes(const AttendStep& step);
cudaError_t launch_attend(const AttendStep& step, BySide<LoadedCodec> loaded, void* memory,
                          cudaStream_t stream);

/// Reads these zeros, which leaves L2 full of lines that need no writing back.
cudaError_t launch_read(void* zeros, int64_t bytes, cudaStream_t stream);

/// Fails if this build holds no code that the current device can run.
cudaError_t check_kernel_image();

}  // namespace kvlens::gpu
