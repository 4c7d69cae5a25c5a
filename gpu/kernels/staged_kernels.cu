// The stages of core/codec/stages on a GPU. This file is compiled without fused multiply-adds, so
// its bytes are the CPU's.

#include <algorithm>

#include "core/codec/stages/runs.h"
#include "gpu/kernels/block.cuh"
#include "gpu/kernels/launch.h"

namespace kvlens::gpu {
namespace {

using stages::kTeamSize;
using stages::Run;
using stages::Workspace;

constexpr int kMostTeams = 16;
constexpr int kSharedFloats = 48 * 1024 / sizeof(float);

/// Eight neighbouring threads; see workspace.h.
class Team {
 public:
  __device__ Team()
      : lane_(thread_index() % kTeamSize), members_(0xFFU << (thread_index() % kWarp - lane_)) {}

  template <typename Body>
  __device__ void each(int count, Body body) const {
    __syncwarp(members_);  // the others may still be reading what `body` overwrites
#pragma unroll 1
    for (int i = lane_; i < count; i += kTeamSize) body(i);
    __syncwarp(members_);
  }

  template <typename Term, typename Combine>
  __device__ float reduce(int count, float start, Term term, Combine combine) const {
    float value = start;
#pragma unroll 1
    for (int i = lane_; i < count; i += kTeamSize) value = combine(value, term(i));
    for (int stride = kTeamSize / 2; stride > 0; stride /= 2) {
      value = combine(value, __shfl_xor_sync(members_, value, stride));
    }
    return value;
  }

  template <typename Body>
  __device__ void once(Body body) const {
    each(1, [&](int) { body(); });
  }

 private:
  int lane_;
  unsigned members_;
};

/// Gives each team one run of the plain tensor, and its share of the block's shared memory.
template <typename Task>
__global__ void __launch_bounds__(kMostTeams* kTeamSize)
    run_kernel(const __grid_constant__ StagedFormat format, const float* tables, Extent extent,
               const __grid_constant__ Task task) {
  extern __shared__ float memory[];
  const int team = thread_index() / kTeamSize;
  const int64_t index = int64_t{blockIdx.x} * (blockDim.x / kTeamSize) + team;
  if (index >= extent.heads * Run::per_head(format, extent)) return;
  Workspace at(format, tables, memory + team * Workspace::size(format));
  task(at, Run::at(format, extent, index), index);
}

struct Encode {
  TensorView from, to;

  __device__ void operator()(Workspace& at, Run run, int64_t /*index*/) const {
    encode_run(Team(), at, from, to, run);
  }
};

struct Decode {
  TensorView from, to;

  __device__ void operator()(Workspace& at, Run run, int64_t /*index*/) const {
    decode_run(Team(), at, from, to, run);
  }
};

struct Measure {
  TensorView tensor;
  TokenRange quantized;
  HeadSums* partials;

  __device__ void operator()(Workspace& at, Run run, int64_t index) const {
    const HeadSums sums = measure_run(Team(), at, tensor, run, quantized);
    if (thread_index() % kTeamSize == 0) partials[index] = sums;
  }
};

template <typename Task>
cudaError_t launch_runs(const StagedCodec& codec, Extent extent, const Task& task,
                        cudaStream_t stream) {
  const int floats = Workspace::size(codec.format);
  const int teams = std::min(kMostTeams, kSharedFloats / floats);
  return launch(run_kernel<Task>,
                {.x = ceil_div<int64_t>(staged_partial_count(codec.format, extent), teams),
                 .shared_bytes = sizeof(float) * teams * floats},
                teams * kTeamSize, stream, codec.format, codec.tables, extent, task);
}

}  // namespace

cudaError_t launch_encode(const StagedCodec& codec, const TensorView& from, const TensorView& to,
                          cudaStream_t stream) {
  return launch_runs(codec, from.extent, Encode{from, to}, stream);
}

cudaError_t launch_decode(const StagedCodec& codec, const TensorView& from, const TensorView& to,
                          cudaStream_t stream) {
  return launch_runs(codec, to.extent, Decode{from, to}, stream);
}

int64_t staged_partial_count(const StagedFormat& format, Extent extent) {
  return extent.heads * Run::per_head(format, extent);
}

cudaError_t launch_sweep(const StagedCodec& codec, const TensorView& tensor, TokenRange quantized,
                         HeadSums* partials, HeadSums* sums, cudaStream_t stream) {
  const cudaError_t status =
      launch_runs(codec, tensor.extent, Measure{tensor, quantized, partials}, stream);
  if (status != cudaSuccess) return status;
  return launch_sum_partials(partials, Run::per_head(codec.format, tensor.extent),
                             tensor.extent.heads, sums, stream);
}

}  // namespace kvlens::gpu
